package http

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// timeout bounds one request with all of its reply.
	timeout = 10 * time.Second
	// inFlight is how many requests an address has at once.
	inFlight = 16
	// The pause after an outage doubles from shortestPause to longestPause.
	shortestPause = 250 * time.Millisecond
	longestPause  = 5 * time.Second
	// longestAskedFor bounds a pause that the server names.
	longestAskedFor = 5 * time.Minute
)

// An endpoint is one server. Its methods may be called concurrently.
type endpoint struct {
	// name is the URL that goes before each path.
	name      string
	host      string
	header    http.Header
	transport *http.Transport
	pace      *rate.Limiter

	mu sync.Mutex
	// outage is why it gets no request until some time. It stays set until one has been answered.
	outage error
	pause  time.Duration
	until  time.Time
}

func newEndpoint(name string, base *url.URL, opts *Options, limit rate.Limit) *endpoint {
	header := http.Header{"User-Agent": {"invalidator"}}
	for name, value := range opts.Headers {
		header.Set(name, value)
	}
	// This is not sent. It lets the library send a request again if the server had closed its idle connection.
	if _, given := header["Idempotency-Key"]; !given {
		header["Idempotency-Key"] = nil
	}

	config := cmp.Or(opts.TLS, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
	config.ServerName = cmp.Or(config.ServerName, base.Hostname())
	return &endpoint{
		name:      name,
		host:      cmp.Or(header.Get("Host"), base.Host),
		header:    header,
		pace:      rate.NewLimiter(limit, 1+opts.Rate/100),
		transport: &http.Transport{TLSClientConfig: config, MaxIdleConnsPerHost: inFlight, IdleConnTimeout: time.Minute, DisableCompression: true},
	}
}

func portOf(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

func (e *endpoint) dial(ctx context.Context) error {
	u, err := url.Parse(e.name)
	if err != nil {
		return err
	}
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", net.JoinHostPort(u.Hostname(), portOf(u)))
	if err != nil {
		return err
	}
	return conn.Close()
}

// A reply is as much of one as matters.
type reply struct {
	status     int
	retryAfter time.Duration
}

// send makes one request. It follows no redirect, and its errors hold nothing of the request.
func (e *endpoint) send(ctx context.Context, r request, keyHeader string) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	outgoing, err := http.NewRequestWithContext(ctx, r.Method, e.name+r.Path, nil)
	if err != nil {
		return reply{status: http.StatusBadRequest}, nil //nolint:nilerr // no server would take it
	}
	outgoing.Host = e.host
	outgoing.Header = e.header.Clone()
	if tags := r.tags(); tags != "" {
		outgoing.Header.Set(keyHeader, tags)
	}
	response, err := e.transport.RoundTrip(outgoing)
	if err != nil {
		return reply{}, withoutText(err)
	}
	defer response.Body.Close()
	// A proxy may not store a page whose reader has left.
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return reply{}, withoutText(err)
	}
	return reply{response.StatusCode, retryAfter(response.Header.Get("Retry-After"))}, nil
}

// withoutText keeps the errors of the network and of certificates. The library's others quote the server, which may quote the request.
func withoutText(err error) error {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificate
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no reply within %v", timeout)
	}
	return errors.New("the connection gave no valid reply")
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(header); err == nil {
		return time.Until(at)
	}
	return 0
}

// state returns its outage, if it has one, and whether it is too early to try again.
func (e *endpoint) state() (paused bool, outage error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return time.Now().Before(e.until), e.outage
}

// fail begins a pause of at least some length, and returns the outage.
func (e *endpoint) fail(cause error, least time.Duration) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.outage = fmt.Errorf("%s: %w", e.name, cause)
	now := time.Now()
	if !now.Before(e.until) { // else the request was in flight when the pause began
		e.pause = min(max(2*e.pause, shortestPause), longestPause)
	}
	if until := now.Add(max(e.pause, min(least, longestAskedFor))); until.After(e.until) {
		e.until = until
	}
	return e.outage
}

// answered ends an outage, unless another request has just begun one.
func (e *endpoint) answered() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !time.Now().Before(e.until) {
		e.outage = nil
		e.pause = 0
	}
}
