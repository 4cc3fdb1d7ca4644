#include "backends/webgpu/stopwatch.hpp"

#include <utility>
#include <vector>

#include "backends/webgpu/kernel.hpp"

namespace tenslet::webgpu {
namespace {

class Stopwatch final : public runtime::Stopwatch {
 public:
  Stopwatch(std::shared_ptr<Session> session, std::span<const runtime::Launch> launches,
            Granularity granularity)
      : session_(std::move(session)),
        launches_(launches.begin(), launches.end()),
        granularity_(granularity) {
    for (std::size_t position = 0; position < launches.size(); ++position) {
      for (const Step& step : static_cast<const Kernel&>(*launches[position].kernel).steps()) {
        laps_.push_back({position, step.name()});
      }
    }
    if (granularity == Granularity::whole) laps_.resize(1);
    const Session::Lock lock(*session_);
    while (stamps_.size() <= laps_.size()) stamps_.push_back(make_stamp(session_->gpu));
  }

  void rebind(std::size_t position, const runtime::Launch& launch) override {
    launches_[position] = launch;
  }

  void replay(runtime::Queue& /*queue*/) override {
    std::vector<BoundLaunch> bound;
    bound.reserve(launches_.size());
    for (const runtime::Launch& launch : launches_) bound.push_back(session_->bind(launch));

    Batcher& batcher = session_->batcher;
    auto next = stamps_.begin();
    session_->run(bound, Session::Submit::now, [&](bool is_end) {
      if (granularity_ == Granularity::kernels || next == stamps_.begin() || is_end) {
        batcher.stamp((next++)->get());
      }
    });
  }

  std::vector<Lap> laps(runtime::Queue& /*queue*/) override {
    const Session::Lock lock(*session_);
    const Gpu& gpu = session_->gpu;
    const double tick = gpu.wgpu().seconds_per_tick(gpu.queue());
    std::uint64_t start = session_->batcher.read_stamp(stamps_.front().get());
    for (std::size_t at = 0; at < laps_.size(); ++at) {
      const std::uint64_t end = session_->batcher.read_stamp(stamps_[at + 1].get());
      laps_[at].seconds = static_cast<double>(static_cast<std::int64_t>(end - start)) * tick;
      start = end;
    }
    return laps_;
  }

 private:
  std::shared_ptr<Session> session_;
  std::vector<runtime::Launch> launches_;
  Granularity granularity_;
  std::vector<Lap> laps_;
  std::vector<Owned<WGPUQuerySet>> stamps_;
};

}  // namespace

Owned<WGPUQuerySet> make_stamp(const Gpu& gpu) {
  const WGPUQuerySetDescriptor descriptor{.type = WGPUQueryType_Timestamp, .count = 1};
  Owned<WGPUQuerySet> stamp(gpu.wgpu().create_queries(gpu.device(), &descriptor),
                            gpu.wgpu().release_queries);
  gpu.check("making a timestamp");
  return stamp;
}

std::unique_ptr<runtime::Stopwatch> make_stopwatch(std::shared_ptr<Session> session,
                                                   std::span<const runtime::Launch> launches,
                                                   runtime::Stopwatch::Granularity granularity) {
  return std::make_unique<Stopwatch>(std::move(session), launches, granularity);
}

}  // namespace tenslet::webgpu
