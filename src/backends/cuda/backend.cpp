#include "backends/cuda/backend.hpp"

#include <mutex>
#include <optional>

#include "backends/cuda/bundle/bundle.hpp"
#include "backends/cuda/bundle/cards.hpp"
#include "backends/cuda/bundle/recorder.hpp"
#include "backends/cuda/communicator.hpp"
#include "backends/cuda/fault_record.hpp"
#include "backends/cuda/kernel.hpp"
#include "backends/cuda/modules.hpp"
#include "backends/cuda/queue.hpp"
#include "backends/cuda/recording.hpp"
#include "backends/cuda/stopwatch.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

struct Marker final : runtime::Marker {
  explicit Marker(std::shared_ptr<const Context> context) : event(std::move(context)) {}

  OwnedEvent event;
};

Queue& own(runtime::Queue& queue) { return static_cast<Queue&>(queue); }

CUevent event_of(const runtime::Marker& marker) {
  return static_cast<const Marker&>(marker).event.get();
}

class Backend final : public PlanRunner,
                      public runtime::StopwatchFactory,
                      public runtime::Connectable {
 public:
  Backend(std::shared_ptr<const Driver> driver, const Card& card, const std::optional<Nvrtc>& nvrtc,
          const Configuration& configuration)
      : driver_(std::move(driver)),
        card_(card),
        bundle_(configuration.bundle),
        overlap_(configuration.overlap && card.target.architecture >= 90),
        choice_(configuration.choice) {
    if (nvrtc) compiler_.emplace(*nvrtc, card.target.architecture, configuration);
    if (!configuration.record_folder.empty()) {
      recorder_.emplace(configuration.record_folder, configuration.record_architectures,
                        card.target);
    }
  }

  DeviceInfo describe() const override { return card_.info; }

  /// What Hopper's TMA and the widest loads of other cards ask of a row.
  std::int64_t row_alignment() const override { return 16; }

  std::uintptr_t allocate(std::int64_t bytes) override {
    const Current driver(*context());
    CUdeviceptr pointer = 0;
    const CUresult result = driver->allocate.attempt(&pointer, bytes);
    require<OutOfMemoryError>(result != CUDA_ERROR_OUT_OF_MEMORY,
                              "out of memory: {} has no room for {} more bytes, of {} in all",
                              card_.info.name, bytes, card_.info.memory_bytes);
    driver->check(result, "cuMemAlloc");
    return pointer;
  }

  void release(std::uintptr_t allocation) noexcept override {
    context_->clean_up([&](const Driver& driver) {
      driver.synchronize_context.attempt();
      driver.free.attempt(allocation);
    });
  }

  void upload(runtime::Queue& queue, runtime::Address to,
              std::span<const std::byte> bytes) override {
    own(queue).upload(pointer_to(to), bytes);
  }

  void download(runtime::Queue& queue, runtime::Address from, std::span<std::byte> bytes) override {
    own(queue).download(pointer_to(from), bytes);
  }

  bool supports(const ir::Problem& problem) const override {
    if ((bundle_ || recorder_) && !all_cards_support(problem)) return false;
    return cuda::supports(problem, card_.target);
  }

  bool runs_for_each() const override { return true; }

  std::shared_ptr<const runtime::Kernel> prepare(const ir::Problem& problem) override {
    if (std::holds_alternative<ir::Collective>(problem.primitive)) return collective_for(problem);
    if (bundle_) return load(bundle_->plan(problem, card_.target));
    if (recorder_) recorder_->add(problem);
    return load(make_plan(problem, card_.target, choice_));
  }

  void connect(runtime::World& world) override {
    communicator_ = Communicator::connect(context(), world);
  }

  const Target& target() const override { return card_.target; }

  std::shared_ptr<const runtime::Kernel> load(Plan plan) override {
    claim();
    return std::make_shared<Kernel>(std::move(plan), *modules_);
  }

  void launch(runtime::Queue& queue, const runtime::Launch& launch) override {
    own(queue).launch({&launch, 1});
  }

  void launch_all(runtime::Queue& queue, std::span<const runtime::Launch> launches) override {
    own(queue).launch(launches);
  }

  std::unique_ptr<runtime::Recording> record(std::span<const runtime::Launch> launches) override {
    return std::make_unique<Recording>(context(), launches, overlap_);
  }

  std::unique_ptr<runtime::Stopwatch> record_timed(
      std::span<const runtime::Launch> launches,
      runtime::Stopwatch::Granularity granularity) override {
    return cuda::make_stopwatch(*this, context(), overlap_, launches, granularity);
  }

  std::unique_ptr<runtime::Queue> make_queue() override {
    return std::make_unique<Queue>(context(), overlap_);
  }

  void synchronize(runtime::Queue& queue) override { own(queue).synchronize(); }

  bool defers_faults() const override { return true; }

  std::unique_ptr<runtime::FaultRecord> make_fault_record() override {
    return cuda::make_fault_record(context());
  }

  std::unique_ptr<runtime::Marker> mark(runtime::Queue& queue, bool timed) override {
    const Current driver(*context_);
    auto marker = std::make_unique<Marker>(context_);
    driver->create_event(marker->event.receive(),
                         timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
    driver->record_event(marker->event.get(), own(queue).stream());
    return marker;
  }

  void wait(runtime::Queue& queue, const runtime::Marker& marker) override {
    Current(*context_)->wait_for_event(own(queue).stream(), event_of(marker), 0);
  }

  bool reached(const runtime::Marker& marker) override {
    const Current driver(*context_);
    const CUresult result = driver->query_event.attempt(event_of(marker));
    if (result == CUDA_ERROR_NOT_READY) return false;
    driver->check(result, "cuEventQuery");
    return true;
  }

  double seconds_between(const runtime::Marker& start, const runtime::Marker& end) override {
    const Current driver(*context_);
    driver->synchronize_event(event_of(start));
    driver->synchronize_event(event_of(end));
    float milliseconds = 0;
    driver->time_events(&milliseconds, event_of(start), event_of(end));
    return milliseconds * 1e-3;
  }

  void check_not_lost() const override { context_->check_not_lost(); }

  std::uintptr_t native_handle(runtime::Queue& queue) override {
    return reinterpret_cast<std::uintptr_t>(own(queue).stream());
  }

  void hold_outside_stream(std::uintptr_t stream, runtime::Queue& queue) override {
    const std::unique_ptr<runtime::Marker> marker = mark(queue, false);
    Current(*context_)->wait_for_event(reinterpret_cast<CUstream>(stream), event_of(*marker), 0);
  }

  void follow_outside_work(runtime::Queue& queue) noexcept override {
    context_->clean_up([&](const Driver& driver) {
      OwnedEvent event(context_);
      const bool is_queued =
          driver.record_context &&
          driver.create_event.attempt(event.receive(), CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS &&
          driver.record_context->attempt(context_->handle(), event.get()) == CUDA_SUCCESS &&
          driver.wait_for_event.attempt(own(queue).stream(), event.get(), 0) == CUDA_SUCCESS;
      if (!is_queued) driver.synchronize_context.attempt();
    });
  }

 private:
  /// A context takes hundreds of megabytes of the card, so it is made at first need. Whoever holds
  /// a queue, a marker or an allocation has been through here.
  void claim() {
    const std::lock_guard lock(claim_mutex_);
    if (modules_) return;
    context_ = std::make_shared<Context>(driver_, card_.device);
    modules_.emplace(
        context_, [this](const Step& step) { return binary_of(step); }, card_.target,
        count_compile);
  }

  std::shared_ptr<const runtime::Kernel> collective_for(const ir::Problem& problem) {
    const ir::Operand& buffer = problem.inputs.front();
    const runtime::CollectiveCall call(std::get<ir::Collective>(problem.primitive), buffer);
    // The token is never touched.
    const std::int64_t bytes = buffer.extent_bytes();
    auto kernel =
        std::make_shared<Kernel>(Plan{.extents = {bytes, bytes, 0}, .inputs = 1}, *modules_);
    kernel->name = call.name();
    kernel->collective = std::make_shared<CollectiveStep>(CollectiveStep{communicator_, call});
    return kernel;
  }

  Binary binary_of(const Step& step) const {
    if (compiler_) return compiler_->build(step.name, step.source());
    return {.cubin = bundle_->cubin(step, card_.target.architecture, driver_->version()),
            .cached = true};
  }

  const std::shared_ptr<const Context>& context() {
    claim();
    return context_;
  }

  std::shared_ptr<const Driver> driver_;
  Card card_;
  /// Kernels come from one of these two.
  std::optional<Compiler> compiler_;
  std::shared_ptr<const Bundle> bundle_;
  std::optional<Recorder> recorder_;
  bool overlap_;
  int choice_;

  std::mutex claim_mutex_;
  std::shared_ptr<const Context> context_;
  std::optional<Modules> modules_;
  std::shared_ptr<Communicator> communicator_;
};

}  // namespace

std::unique_ptr<runtime::Backend> make_backend(std::shared_ptr<const Driver> driver,
                                               const Card& card, const std::optional<Nvrtc>& nvrtc,
                                               const Configuration& configuration) {
  return std::make_unique<Backend>(std::move(driver), card, nvrtc, configuration);
}

}  // namespace tenslet::cuda
