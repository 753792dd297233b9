// Command kueue is the sandbox's Kueue plus MultiKueue and the batch Job integration, wired as Kueue's cmd/kueue does.
//
// That program also links a dozen other integrations, and wants its certificates in /etc or in a Service's Secret.
package main

import (
	"flag"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	ctrlconfig "sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	qcache "sigs.k8s.io/kueue/pkg/cache/queue"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/controller/admissionchecks/multikueue"
	"sigs.k8s.io/kueue/pkg/controller/core"
	"sigs.k8s.io/kueue/pkg/controller/core/indexer"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	_ "sigs.k8s.io/kueue/pkg/controller/jobs/job"
	"sigs.k8s.io/kueue/pkg/dra"
	"sigs.k8s.io/kueue/pkg/scheduler"
	"sigs.k8s.io/kueue/pkg/scheduler/preemption/expectations"
	"sigs.k8s.io/kueue/pkg/webhooks"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatalf("%v: %v", value, err)
	}
	return value
}

func main() {
	port := flag.Int("webhook-port", 9443, "loopback port of the webhooks")
	certDir := flag.String("cert-dir", "", "folder with the webhooks' tls.crt and tls.key")
	lost := flag.Duration("worker-lost-timeout", configapi.DefaultMultiKueueWorkerLostTimeout, "as in Kueue's configuration")
	klog.InitFlags(nil)
	flag.Parse()
	ctrl.SetLogger(klog.NewKlogr())

	cfg := &configapi.Configuration{Namespace: new(configapi.DefaultNamespace)}
	configapi.SetDefaults_Configuration(cfg)
	must("register Kueue's types", kueue.AddToScheme(clientgoscheme.Scheme))

	connection := ctrl.GetConfigOrDie()
	connection.QPS = -1
	mgr := must(ctrl.NewManager(connection, ctrl.Options{
		Metrics:       metricsserver.Options{BindAddress: "0"},
		WebhookServer: webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: *port, CertDir: *certDir}),
		// The numbers in Kueue's own manifests.
		Controller: ctrlconfig.Controller{GroupKindConcurrency: map[string]int{
			"Job.batch": 5, "Workload.kueue.x-k8s.io": 10, "LocalQueue.kueue.x-k8s.io": 5, "ClusterQueue.kueue.x-k8s.io": 5,
		}},
	}))

	ctx := ctrl.SetupSignalHandler()
	frameworks := jobframework.WithEnabledFrameworks(cfg.Integrations.Frameworks)
	must("index Workloads", indexer.Setup(ctx, mgr.GetFieldIndexer()))
	must("index clusters", multikueue.SetupIndexer(ctx, mgr.GetFieldIndexer(), *cfg.Namespace))
	must("index Jobs", jobframework.SetupIndexes(ctx, mgr.GetFieldIndexer(), frameworks))

	cache := schdcache.New(mgr.GetClient())
	requeuer := qcache.NewRequeuer()
	must("add the requeuer", mgr.Add(requeuer))
	preemptions := expectations.New()
	queues := qcache.NewManager(mgr.GetClient(), cache, requeuer, qcache.WithPreemptionExpectations(preemptions))
	go queues.CleanUpOnContext(ctx)
	go cache.CleanUpOnContext(ctx)

	must(core.SetupControllers(mgr, queues, cache, cfg, core.SetupControllersOpts{
		PreemptionExpectations: preemptions, DRABackedResources: dra.NewExtendedResourceCache(),
	}))
	must("set up MultiKueue", multikueue.SetupControllers(
		mgr, *cfg.Namespace, multikueue.WithWorkerLostTimeout(*lost),
		multikueue.WithAdapters(must(jobframework.GetMultiKueueAdapters(sets.New(cfg.Integrations.Frameworks...)))),
	))
	must("set up the Job integration", jobframework.SetupControllers(
		ctx, mgr, ctrl.Log, frameworks, jobframework.WithCache(cache), jobframework.WithQueues(queues),
		jobframework.WithManagerName(constants.KueueName), jobframework.WithWaitForPodsReady(cfg.WaitForPodsReady),
		jobframework.WithManagedJobsNamespaceSelector(must(metav1.LabelSelectorAsSelector(cfg.ManagedJobsNamespaceSelector))),
	))
	must(webhooks.Setup(mgr, nil))
	must("add the scheduler", mgr.Add(scheduler.New(
		queues, cache, mgr.GetClient(), mgr.GetEventRecorder(constants.AdmissionName),
		scheduler.WithPreemptionExpectations(preemptions),
	)))

	must("run", mgr.Start(ctx))
}
