package web

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestALoopbackServerAnswersOnlyForThisMachine(t *testing.T) {
	handler := OnlyLocal(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), "worker.test")
	for status, hosts := range map[int][]string{
		http.StatusOK:        {"127.0.0.1:9480", "localhost:9480", "LOCALHOST", "[::1]:9480", "127.0.0.2", "worker.test:9480"},
		http.StatusForbidden: {"page.example:9480", "localhost.page.example", "127.0.0.1.page.example", "10.0.0.1:9480", ":9480x"},
	} {
		for _, host := range hosts {
			request, reply := httptest.NewRequest(http.MethodGet, "/status", nil), httptest.NewRecorder()
			request.Host = host
			handler.ServeHTTP(reply, request)
			assert.Equal(t, status, reply.Code, host)
		}
	}
}
