// Command kueue hosts Kueue's own scheduler, core controllers and webhooks for the sandbox.
//
// Kueue's cmd/kueue also links every job integration, which doubles the build and which Fournos never uses.
package main

import (
	"flag"
	"log"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	ctrlconfig "sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	qcache "sigs.k8s.io/kueue/pkg/cache/queue"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/controller/core"
	"sigs.k8s.io/kueue/pkg/controller/core/indexer"
	"sigs.k8s.io/kueue/pkg/dra"
	"sigs.k8s.io/kueue/pkg/scheduler"
	"sigs.k8s.io/kueue/pkg/scheduler/preemption/expectations"
	"sigs.k8s.io/kueue/pkg/webhooks"
)

func check(step string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", step, err)
	}
}

func main() {
	port := flag.Int("webhook-port", 9443, "loopback port of the webhooks")
	certDir := flag.String("cert-dir", "", "folder with the webhooks' tls.crt and tls.key")
	podsReadyTimeout := flag.Duration("pods-ready-timeout", 30*time.Minute, "waitForPodsReady.timeout")
	fairSharing := flag.Bool("fair-sharing", false, "share a cohort's quota by the queues' weights")
	klog.InitFlags(nil)
	flag.Parse()
	ctrl.SetLogger(klog.NewKlogr())

	cfg := &configapi.Configuration{
		WaitForPodsReady: &configapi.WaitForPodsReady{
			Timeout:        metav1.Duration{Duration: *podsReadyTimeout},
			BlockAdmission: ptr.To(false),
		},
	}
	if *fairSharing {
		cfg.FairSharing = &configapi.FairSharing{PreemptionStrategies: []configapi.PreemptionStrategy{
			configapi.LessThanOrEqualToFinalShare, configapi.LessThanInitialShare,
		}}
	}
	configapi.SetDefaults_Configuration(cfg)
	check("register Kueue's types", kueue.AddToScheme(clientgoscheme.Scheme))

	connection := ctrl.GetConfigOrDie()
	connection.QPS = -1 // No client-side rate limit: what is measured here should not be Kueue's throttle.
	mgr, err := ctrl.NewManager(connection, ctrl.Options{
		Metrics:       metricsserver.Options{BindAddress: "0"},
		WebhookServer: webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: *port, CertDir: *certDir}),
		Controller:    ctrlconfig.Controller{GroupKindConcurrency: map[string]int{"Workload.kueue.x-k8s.io": 5}},
	})
	check("create the manager", err)

	ctx := ctrl.SetupSignalHandler()
	check("set up indexes", indexer.Setup(ctx, mgr.GetFieldIndexer()))

	cache := schdcache.New(mgr.GetClient(), schdcache.WithFairSharing(*fairSharing))
	requeuer := qcache.NewRequeuer()
	check("add the requeuer", mgr.Add(requeuer))
	preemptions := expectations.New()
	queues := qcache.NewManager(mgr.GetClient(), cache, requeuer, qcache.WithPreemptionExpectations(preemptions))
	go queues.CleanUpOnContext(ctx)
	go cache.CleanUpOnContext(ctx)

	name, err := core.SetupControllers(mgr, queues, cache, cfg, core.SetupControllersOpts{
		PreemptionExpectations: preemptions, DRABackedResources: dra.NewExtendedResourceCache(),
	})
	check("set up the controller "+name, err)
	name, err = webhooks.Setup(mgr, nil)
	check("set up the webhook "+name, err)
	recorder := mgr.GetEventRecorder(constants.AdmissionName)
	check("add the scheduler", mgr.Add(scheduler.New(
		queues, cache, mgr.GetClient(), recorder,
		scheduler.WithPreemptionExpectations(preemptions), scheduler.WithFairSharing(cfg.FairSharing),
	)))

	check("run", mgr.Start(ctx))
}
