package server

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"
)

// A Channel is one through which the server replicates another.
type Channel struct {
	Name string
	// Source is the id of the other server, or "" if that is not known.
	Source string
	// Running says that it both receives and applies, and Stopped that it has been told to do neither.
	Running, Stopped bool
	Behind           time.Duration
	// Guessed says that the user may not see the channels. If this one is Stopped, it may not exist.
	Guessed bool
	filter  filter
}

// Counts reports whether the server is known to take its writes from c. One that has been promoted may keep a stopped channel.
func (c Channel) Counts(v Settings) bool { return !c.Stopped || (v.ReadOnly() && !c.Guessed) }

// ReadOnly reports whether the application cannot write to the server.
func (v Settings) ReadOnly() bool { return v["read_only"] == "ON" }

// Channels lists them all, except the idle ones of Group Replication.
func (s *Server) Channels(ctx context.Context, v Settings) ([]Channel, error) {
	if v.MariaDB() {
		return s.channelsOfMariaDB(ctx, v)
	}
	rows, err := NamedRows(ctx, s.DB, "SHOW REPLICA STATUS")
	if IsError(err, badSyntax) { // before 8.0.22
		rows, err = NamedRows(ctx, s.DB, "SHOW SLAVE STATUS")
	}
	var channels []Channel
	for _, row := range rows {
		c := channelOf(row, row)
		isIdleOfGroup := c.Stopped && strings.HasPrefix(c.Name, "group_replication_")
		if !isIdleOfGroup {
			channels = append(channels, c)
		}
	}
	return channels, err
}

// channelsOfMariaDB asks for their status only if there may be any, since that takes a further grant.
func (s *Server) channelsOfMariaDB(ctx context.Context, v Settings) (channels []Channel, _ error) {
	rows, err := TextRows(ctx, s.DB, "SHOW GLOBAL STATUS LIKE 'Slaves_running'")
	running := len(rows) > 0 && rows[0][1] != "0"
	mayHaveAny := running || v.ReadOnly()
	if err != nil || !mayHaveAny {
		return nil, err
	}
	statuses, err := NamedRows(ctx, s.DB, "SHOW ALL SLAVES STATUS")
	if IsError(err, needsPrivilege) {
		return []Channel{{Running: running, Stopped: !running, Guessed: true, filter: filter(v)}}, nil
	}
	for _, row := range statuses {
		channels = append(channels, channelOf(row, filter(v)))
	}
	return channels, err
}

// channelOf reads a row of the replica's status, under any of the names that MySQL and MariaDB have had for its columns.
func channelOf(row map[string]string, f filter) Channel {
	receives := cmp.Or(row["replica_io_running"], row["slave_io_running"])
	applies := cmp.Or(row["replica_sql_running"], row["slave_sql_running"])
	seconds, _ := strconv.Atoi(cmp.Or(row["seconds_behind_source"], row["seconds_behind_master"])) // it is NULL unless the channel runs
	c := Channel{
		Name:    cmp.Or(row["channel_name"], row["connection_name"]),
		Source:  cmp.Or(row["source_uuid"], row["master_uuid"]),
		Running: receives == "Yes" && applies == "Yes",
		Stopped: receives == "No" && applies == "No",
		Behind:  time.Duration(seconds) * time.Second,
		filter:  f,
	}
	if id := row["master_server_id"]; c.Source == "" && id != "0" {
		c.Source = id
	}
	return c
}
