package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/e2e/lab"
)

const canalRecord = `{"data":[{"id":"%d","owner":"7","status":"active","price":"19.99","updated":"2026-01-02 03:04:05","title":"%s","body":"%s"}],` +
	`"database":"t","es":1767323045000,"id":1,"isDdl":false,"mysqlType":{"id":"bigint","owner":"int","status":"varchar(10)","price":"decimal(10,2)",` +
	`"updated":"datetime","title":"varchar(60)","body":"varchar(200)"},"old":null,"pkNames":["id"],"sql":"",` +
	`"sqlType":{"id":-5,"owner":4,"status":12,"price":3,"updated":93,"title":12,"body":12},"table":"items","ts":1767323045100,"type":"INSERT"}`

// topics compares the worker with a plain consumer, on Canal's records of one row each.
func (b *bench) topics(rows int) {
	const topic, perBatch = "canal", 100
	b.broker.CreateTopic(topic, 1)
	for from := 0; from < rows; from += perBatch {
		var messages []lab.Message
		for id := from; id < from+perBatch; id++ {
			messages = append(messages, lab.Message{Value: fmt.Sprintf(canalRecord, id, title, body)})
		}
		lab.Await(b, "the topic", func() error { return b.broker.Produce(topic, 0, 0, messages...) })
	}
	db := &database{
		source: lab.Map{"type": "kafka", "format": "canal", "topics": topic, "brokers": b.broker.Addr},
		rules:  []lab.Map{{"name": "items", "table": "t.items", "keys": "item:{id}"}}, position: func() string { return "start" },
	}
	contestants := []contestant{
		{"consumer", func() *lab.Process { return b.self("consumer", b.broker.Addr, topic, b.redis.Nodes[0].Addr) }},
		{"embedded", b.worker(db, false, b.redis)}, {"kafka", b.worker(db, true, b.redis)},
	}
	t := catchUpTable("Canal's records")
	for range *runs {
		for _, c := range contestants {
			b.race(c, backlog{rows: rows}, b.redisTarget(), &t)
		}
	}
	t.print("consumer")
}

// consumer is what a team writes for itself. It deletes once, in pipelines of 1,000, and commits nothing.
func consumer(broker, topic, redisAddress string) error {
	ctx, pipe := context.Background(), redis.NewClient(&redis.Options{Addr: redisAddress}).Pipeline()
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: strings.Fields(broker), Topic: topic, QueueCapacity: 1000, MaxWait: 100 * time.Millisecond})
	for {
		m, err := reader.ReadMessage(ctx)
		if err != nil {
			return err
		}
		var event struct {
			Database, Table, Type string
			Data, Old             []map[string]string
		}
		if err := json.Unmarshal(m.Value, &event); err != nil {
			return err
		}
		for _, row := range event.Data {
			pipe.Unlink(ctx, "item:"+row["id"])
		}
		if pipe.Len() >= 1000 || m.Offset+1 == m.HighWaterMark {
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
		}
	}
}
