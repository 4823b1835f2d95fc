package server

import (
	"context"
	"net"
	"strings"
)

// SemiSync is the state of semi-synchronous replication.
type SemiSync struct {
	// Hides says that readers do not see a commit while it waits for a replica, and Waits that one does now.
	Hides, Waits bool
	// Released changes whenever one has done waiting.
	Released string
}

// SemiSync returns the state now. What last says of the settings, it does not ask again.
func (s *Server) SemiSync(ctx context.Context, last SemiSync) (state SemiSync, err error) {
	rows, err := TextRows(ctx, s.DB, `SHOW GLOBAL STATUS LIKE 'Rpl\_semi\_sync\_%'`)
	for _, row := range rows {
		switch name := strings.Replace(row[0], "_master_", "_source_", 1); strings.TrimPrefix(name, "Rpl_semi_sync_source_") {
		case "status":
			state.Hides = row[1] == "ON"
		case "wait_sessions":
			state.Waits = row[1] != "0"
		case "yes_tx", "no_tx":
			state.Released += row[1] + " "
		}
	}
	if state.Hides && !last.Hides {
		rows, err = TextRows(ctx, s.DB, `SHOW GLOBAL VARIABLES LIKE 'rpl\_semi\_sync\_%\_wait\_point'`)
		state.Hides = len(rows) > 0 && rows[0][1] == "AFTER_SYNC"
	}
	return state, err
}

// Replicas describes, by their server ids, those that are connected to the server.
func (s *Server) Replicas(ctx context.Context, v Settings) (map[string]string, error) {
	query := "SHOW REPLICAS"
	if v.MariaDB() {
		query = "SHOW SLAVE HOSTS"
	}
	rows, err := TextRows(ctx, s.DB, query)
	replicas := map[string]string{}
	for _, row := range rows {
		replicas[row[0]] = "server_id " + row[0]
		if row[1] != "" {
			replicas[row[0]] = net.JoinHostPort(row[1], row[2])
		}
	}
	return replicas, err
}
