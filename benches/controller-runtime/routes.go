package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
)

const readingTime = 300 * time.Millisecond

type start struct {
	Name  string `json:"name"`
	Nanos int64  `json:"nanos"`
}

type progress struct {
	objects, runs atomic.Int64
	mutex         sync.Mutex
	starts        []start
}

func (p *progress) logStart(name string) {
	started := start{name, time.Now().UnixNano()}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.starts = append(p.starts, started)
}

func (o *operator) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { w.Write([]byte("ok")) })
	mux.HandleFunc("POST /v1/reconcile/main/{namespace}/{name}", o.trigger)
	mux.HandleFunc("GET /v1/caches/pods/objects/{namespace}/{name}", answer(o.getPod))
	mux.HandleFunc("GET /v1/caches/pods/objects", answer(o.listPods))
	mux.HandleFunc("POST /bench/read", answer(o.readRepeatedly))
	mux.HandleFunc("POST /bench/collect", func(http.ResponseWriter, *http.Request) { debug.FreeOSMemory() })
	mux.HandleFunc("GET /bench/progress", answer(func(*http.Request) (any, error) {
		return map[string]int64{"objects": o.progress.objects.Load(), "runs": o.progress.runs.Load()}, nil
	}))
	mux.HandleFunc("GET /bench/starts", answer(func(*http.Request) (any, error) {
		o.progress.mutex.Lock()
		defer o.progress.mutex.Unlock()
		return slices.Clone(o.progress.starts), nil
	}))
	return mux
}

func answer(handle func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := handle(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(body); err != nil {
			log.Print(err)
		}
	}
}

func (o *operator) trigger(w http.ResponseWriter, r *http.Request) {
	meta := metav1.ObjectMeta{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
	o.triggers <- event.GenericEvent{Object: &metav1.PartialObjectMetadata{ObjectMeta: meta}}
	w.WriteHeader(http.StatusAccepted)
}

func (o *operator) getPod(r *http.Request) (any, error) {
	pod := &corev1.Pod{}
	key := client.ObjectKey{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
	return pod, o.client.Get(r.Context(), key, pod)
}

func (o *operator) listPods(r *http.Request) (any, error) {
	pods := &corev1.PodList{}
	return pods, o.client.List(r.Context(), pods, client.InNamespace(r.URL.Query().Get("namespace")))
}

func (o *operator) readRepeatedly(r *http.Request) (any, error) {
	var keys []client.ObjectKey
	if err := json.NewDecoder(r.Body).Decode(&keys); err != nil {
		return nil, err
	}
	times, objects := 0, 0
	for began := time.Now(); time.Since(began) < readingTime; times++ {
		found, err := o.read(r.Context(), keys)
		if err != nil {
			return nil, err
		}
		objects += found
	}
	return map[string]int{"times": times, "objects": objects}, nil
}

// read gets the Pods with these keys, or every Pod if there are none, as a reconciler would.
func (o *operator) read(ctx context.Context, keys []client.ObjectKey) (int, error) {
	if len(keys) == 0 {
		var pods corev1.PodList
		err := o.client.List(ctx, &pods)
		return len(pods.Items), err
	}
	for _, key := range keys {
		if err := o.client.Get(ctx, key, &corev1.Pod{}); err != nil {
			return 0, err
		}
	}
	return len(keys), nil
}
