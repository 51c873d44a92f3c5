package software

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var redisServer = newServer("redis", func(l net.Listener) error {
	var topics redcon.PubSub
	return redcon.Serve(l, func(conn redcon.Conn, cmd redcon.Command) {
		switch strings.ToLower(string(cmd.Args[0])) {
		case "echo":
			conn.WriteBulk(cmd.Args[1])
		case "subscribe":
			topics.Subscribe(conn, string(cmd.Args[1]))
		case "publish":
			conn.WriteInt(topics.Publish(string(cmd.Args[1]), string(cmd.Args[2])))
		default:
			conn.WriteError("ERR unknown command")
		}
	}, nil, nil)
})

const poolSize = 10

// redisClient never retries, so only the pool's own check can spare it a dead connection.
func redisClient(t *testing.T, network, addr string) *redis.Client {
	c := redis.NewClient(&redis.Options{
		Addr: addr, Dialer: newHost(t, network).dialContext, Protocol: 2, PoolSize: poolSize, MaxRetries: -1, ReadTimeout: patience,
	})
	t.Cleanup(func() { c.Close() })
	return c
}

func TestRedisPipelinesAndSubscribes(t *testing.T) {
	forEachNetwork(t, func(t *testing.T, network string) {
		_, addr := redisServer.start(t, network, "127.0.0.1:0")
		c, ctx := redisClient(t, network, addr), t.Context()
		var all sync.WaitGroup
		for i := range 2 * poolSize {
			all.Go(func() {
				pipe, value := c.Pipeline(), string(testbed.Pattern(1+i*200, i))
				for range 20 {
					pipe.Echo(ctx, value)
				}
				answers, err := pipe.Exec(ctx)
				for _, answer := range answers {
					if err != nil || answer.(*redis.StringCmd).Val() != value {
						t.Errorf("client %d got a wrong answer: %v", i, err)
					}
				}
			})
		}
		all.Wait()

		news := c.Subscribe(ctx, "news")
		defer news.Close()
		_, err := news.ReceiveTimeout(ctx, patience)
		check(t, err)
		check(t, c.Publish(ctx, "news", "hello").Err())
		if m, err := news.ReceiveMessage(ctx); err != nil || m.Payload != "hello" {
			t.Errorf("got %v, %v", m, err)
		}
	})
}

func TestRedisOutlivesARestart(t *testing.T) {
	forEachEnd(t, func(t *testing.T, network string, end func(*rig.Child)) {
		child, addr := redisServer.start(t, network, "127.0.0.1:0")
		c, ctx := redisClient(t, network, addr), t.Context()
		var held []*redis.Conn
		for range poolSize {
			held = append(held, c.Conn())
			check(t, held[len(held)-1].Echo(ctx, "before").Err())
		}
		for _, conn := range held {
			check(t, conn.Close()) // which puts it into the pool
		}
		end(child)
		redisServer.start(t, network, addr)
		for i := range 20 {
			if got, err := c.Echo(ctx, i).Result(); got != fmt.Sprint(i) {
				t.Errorf("command %d gave %q, %v", i, got, err)
			}
		}
	})
}
