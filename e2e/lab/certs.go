package lab

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certs are the paths of a fresh authority, and of one certificate from it that
// serves loopback servers and their clients alike.
type Certs struct {
	CA, Cert, Key string
	// Both holds the key and then the certificate.
	Both string
}

// NewCerts makes Certs.
func NewCerts(t T) Certs {
	t.Helper()
	dir := Dir(t)
	write := func(name string, blocks ...*pem.Block) string {
		var text []byte
		for _, b := range blocks {
			text = append(text, pem.EncodeToMemory(b)...)
		}
		Must(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
		return filepath.Join(dir, name)
	}
	from, until := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "lab authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: User}, NotBefore: from, NotAfter: until,
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	signer, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	sign := func(c *x509.Certificate, owner *rsa.PrivateKey) *pem.Block {
		der, err := x509.CreateCertificate(rand.Reader, c, authority, owner.Public(), signer)
		Must(t, err)
		return &pem.Block{Type: "CERTIFICATE", Bytes: der}
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)
	cert, private := sign(leaf, key), &pem.Block{Type: "PRIVATE KEY", Bytes: der}
	return Certs{CA: write("ca.pem", sign(authority, signer)), Cert: write("cert.pem", cert), Key: write("key.pem", private), Both: write("both.pem", private, cert)}
}

// Settings returns the tls block of a client.
func (c Certs) Settings() Map { return Map{"ca_file": c.CA, "cert_file": c.Cert, "key_file": c.Key} }

// client returns the configuration of a client, which is nil if c is.
func (c *Certs) client(t T) *tls.Config {
	if c == nil {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
	Must(t, err)
	authority, err := os.ReadFile(c.CA)
	Must(t, err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	return config
}
