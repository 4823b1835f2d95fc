package config

import (
	"crypto/tls"
	"crypto/x509"
	"os"
)

// loadTLS checks a block tls, which may be nil, and reads the files that it names.
func (sc *serverCheck) loadTLS(parent string, t *TLS) {
	if t == nil {
		return
	}
	if (t.CertFile == "") != (t.KeyFile == "") {
		sc.report(parent+".tls", "cert_file and key_file go together")
		return
	}
	if t.Verify == "ca" && (t.CAFile == "" || t.ServerName != "") {
		sc.report(parent+".tls.verify", "ca checks no name, so it needs a ca_file of your own authority, and no server_name")
		return
	}
	if !sc.reach.needs(parent) {
		return
	}
	t.config = &tls.Config{ServerName: t.ServerName, MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		t.config.RootCAs = x509.NewCertPool()
		pem, err := os.ReadFile(beside(sc.dir, t.CAFile))
		t.authorities = string(pem)
		if err != nil {
			sc.report(parent+".tls.ca_file", "%v", err)
		} else if !t.config.RootCAs.AppendCertsFromPEM(pem) {
			sc.report(parent+".tls.ca_file", "it holds no certificate in PEM form")
		}
	}
	if t.Verify == "ca" {
		t.config.InsecureSkipVerify = true // the standard check wants a name, so verifyChain takes its place
		t.config.VerifyConnection = t.verifyChain
	}
	if t.CertFile != "" {
		t.config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(beside(sc.dir, t.CertFile), beside(sc.dir, t.KeyFile))
			return &pair, err
		}
		if _, err := t.config.GetClientCertificate(nil); err != nil {
			sc.report(parent+".tls.cert_file", "%v", err)
		}
	}
}

// verifyChain does all that the standard check does, but for the name.
func (t *TLS) verifyChain(state tls.ConnectionState) error {
	opts := x509.VerifyOptions{Roots: t.config.RootCAs, Intermediates: x509.NewCertPool()}
	for _, c := range state.PeerCertificates[1:] {
		opts.Intermediates.AddCert(c)
	}
	_, err := state.PeerCertificates[0].Verify(opts)
	return err
}

// Config returns nil if t is, which means no TLS.
func (t *TLS) Config() *tls.Config {
	if t == nil {
		return nil
	}
	return t.config.Clone()
}

// SystemTLS returns what the setting `tls: {}` gives.
func SystemTLS() *TLS { return &TLS{config: &tls.Config{MinVersion: tls.VersionTLS12}} }
