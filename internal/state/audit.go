package state

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"
)

// An Audit is what a command last found out about all the keys of a rule.
type Audit struct {
	Version int       `json:"v"`
	Rule    string    `json:"rule"`
	At      time.Time `json:"at"`
	// Stale counts the stale keys that it left in the caches.
	Stale int `json:"stale"`
}

// auditKey takes a digest, since the name of a rule may be any text.
func auditKey(rule string) string {
	return fmt.Sprintf("%s%.6x", AuditKey, sha256.Sum256([]byte(rule)))
}

// Audit returns that of a rule, or the zero Audit.
func (s Snapshot) Audit(rule string) (a Audit) {
	if json.Unmarshal(s[auditKey(rule)], &a) != nil || a.Version != version {
		return Audit{}
	}
	return a
}

// SaveAudit stores how many stale keys a rule has now.
func SaveAudit(ctx context.Context, store Store, rule string, stale int) error {
	return write(ctx, store, auditKey(rule), Audit{version, rule, time.Now().UTC(), stale})
}
