package state

import (
	"context"
	"encoding/json"
)

// DeploymentKey stands alone, with the checkpoints, with the dead letters and with the log. Each holds the same ID there.
const DeploymentKey = "deployment"

type deployment struct {
	Version int    `json:"v"`
	ID      string `json:"id"`
}

// Damaged is the ID that a store gives, in the place of its own, once it has lost some of its records.
const Damaged = "(damaged)"

// DamagedDeployment returns the value of DeploymentKey that says so.
func DamagedDeployment() []byte {
	value, _ := json.Marshal(deployment{version, Damaged}) // cannot fail
	return value
}

// LoadDeployment returns the ID of the deployment to which a store belongs, or "" if it has none that can be read.
func LoadDeployment(ctx context.Context, store Store) (string, error) {
	value, err := store.Get(ctx, DeploymentKey)
	var d deployment
	if json.Unmarshal(value, &d) != nil || d.Version != version {
		return "", err
	}
	return d.ID, err
}

// SaveDeployment stores that ID.
func SaveDeployment(ctx context.Context, store Store, id string) error {
	return write(ctx, store, DeploymentKey, deployment{version, id})
}
