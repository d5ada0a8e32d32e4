// The controller-runtime contestant: a manager with its default cache and priority queue, and a
// channel source for triggers. ../compare/src/contestants/mod.rs describes what it must do.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const (
	concurrency   = 16
	triggerBuffer = 1024
)

type job struct {
	Kind      string
	Namespace string
	Tuned     bool
	Work      *work
}

type work struct {
	Millis    int
	Apply     bool
	LogStarts bool
}

type operator struct {
	job
	client   client.Client
	triggers chan event.GenericEvent
	progress progress
}

func main() {
	ctrl.SetLogger(funcr.New(func(prefix, args string) { log.Println(prefix, args) }, funcr.Options{}))
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	o := &operator{triggers: make(chan event.GenericEvent, triggerBuffer)}
	if len(os.Args) != 2 {
		return errors.New("expected one argument: the job, as JSON")
	}
	if err := json.Unmarshal([]byte(os.Args[1]), &o.job); err != nil {
		return fmt.Errorf("reading the job: %w", err)
	}
	addWidgets(scheme.Scheme)
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Cache:   o.cacheOptions(),
		Metrics: metrics.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	o.client = mgr.GetClient()

	informer, err := mgr.GetCache().GetInformer(ctx, o.newObject())
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { o.progress.objects.Add(1) },
		DeleteFunc: func(any) { o.progress.objects.Add(-1) },
	})
	if err != nil {
		return err
	}
	if o.Work != nil {
		err = ctrl.NewControllerManagedBy(mgr).
			For(o.newObject()).
			WatchesRawSource(source.Channel(o.triggers, &handler.EnqueueRequestForObject{})).
			WithOptions(controller.Options{MaxConcurrentReconciles: concurrency}).
			Complete(o)
		if err != nil {
			return err
		}
	}
	// The manager starts this once the cache is full.
	if err := mgr.Add(manager.RunnableFunc(o.serve)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func (o *operator) cacheOptions() cache.Options {
	var options cache.Options
	if o.Namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{o.Namespace: {}}
	}
	if o.Tuned {
		options.DefaultTransform = cache.TransformStripManagedFields()
		options.DefaultUnsafeDisableDeepCopy = new(true)
	}
	return options
}

func (o *operator) newObject() client.Object {
	if o.Kind == "widgets" {
		return &Widget{}
	}
	return &corev1.Pod{}
}

func (o *operator) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	object := o.newObject()
	if err := o.client.Get(ctx, request.NamespacedName, object); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if o.Work.LogStarts {
		o.progress.logStart(request.Name)
	}
	time.Sleep(time.Duration(o.Work.Millis) * time.Millisecond)
	if o.Work.Apply {
		child := corev1apply.ConfigMap(request.Name, request.Namespace).
			WithData(map[string]string{"parent": request.Name})
		if err := o.client.Apply(ctx, child, client.FieldOwner("compare"), client.ForceOwnership); err != nil {
			return ctrl.Result{}, err
		}
	}
	o.progress.runs.Add(1)
	return ctrl.Result{}, nil
}

func (o *operator) serve(ctx context.Context) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: o.routes()}
	context.AfterFunc(ctx, func() { server.Close() })
	fmt.Println(listener.Addr())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
