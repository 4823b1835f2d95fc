package server

import (
	"context"
	"errors"
	"strconv"

	"github.com/invalidator/invalidator/sources/binlog/internal/position"
)

// LogStatus returns the file, offset, do-db filter, ignore-db filter and, on
// MySQL, the executed GTIDs.
func LogStatus(ctx context.Context, q Querier) ([]string, error) {
	rows, err := TextRows(ctx, q, "SHOW BINARY LOG STATUS")
	if IsError(err, badSyntax) { // before MySQL 8.2, and MariaDB
		rows, err = TextRows(ctx, q, "SHOW MASTER STATUS")
	}
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errors.New("the binary log is off; start the server with --log-bin")
	}
	return rows[0], nil
}

// Present returns the end of the log.
func Present(ctx context.Context, q Querier, v Settings) (position.Point, error) {
	status, err := LogStatus(ctx, q)
	if err != nil {
		return position.Point{}, err
	}
	p := position.Point{Server: v.Identity(), File: status[0]}
	offset, err := strconv.ParseUint(status[1], 10, 32)
	p.Offset = uint32(offset)
	if err == nil && v.HasGTIDs() {
		p.GTIDs, err = position.ParseGTIDs(status[4])
	}
	return p, err
}

// A LogFile is one file of the binary log.
type LogFile struct {
	Name string
	Size uint64
}

// LogFiles lists the files that the server still has, oldest first.
func (s *Server) LogFiles(ctx context.Context) ([]LogFile, error) {
	rows, err := TextRows(ctx, s.DB, "SHOW BINARY LOGS")
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errors.New("the server lists no binary logs")
	}
	files := make([]LogFile, len(rows))
	for i, row := range rows {
		files[i].Name = row[0]
		files[i].Size, err = strconv.ParseUint(row[1], 10, 64)
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
