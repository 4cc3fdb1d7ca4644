#include "runtime/profiler.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/check.hpp"
#include "ir/work.hpp"

namespace tenslet::runtime {
namespace {

using Granularity = Stopwatch::Granularity;
using Lap = Stopwatch::Lap;

thread_local Profiler* thread_profiler = nullptr;

class ProfilerScope {
 public:
  explicit ProfilerScope(Profiler& profiler) { thread_profiler = &profiler; }
  ProfilerScope(const ProfilerScope&) = delete;
  ProfilerScope& operator=(const ProfilerScope&) = delete;
  ~ProfilerScope() { thread_profiler = nullptr; }
};

/// The mean of the middle half. Like a median it ignores a disturbed replay, and unlike one it sees
/// between the ticks of a coarse clock: before Hopper, a card's ticks are a microsecond apart.
std::vector<Lap> typical_laps(const std::vector<std::vector<Lap>>& replays) {
  std::vector<Lap> laps = replays.front();
  std::vector<double> times(replays.size());
  for (std::size_t at = 0; at < laps.size(); ++at) {
    std::ranges::transform(replays, times.begin(),
                           [&](const std::vector<Lap>& replay) { return replay[at].seconds; });
    std::ranges::sort(times);
    const std::ptrdiff_t dropped = (std::ssize(times) + 1) / 4;
    const double sum = std::accumulate(times.begin() + dropped, times.end() - dropped, 0.0);
    laps[at].seconds = std::max(0.0, sum / static_cast<double>(std::ssize(times) - 2 * dropped));
  }
  return laps;
}

}  // namespace

Profiler* Profiler::current() { return thread_profiler; }

Profile Profiler::measure(const std::function<void()>& function, int repeats) {
  Profiler profiler;
  const ProfilerScope scope(profiler);
  // The first call traces, compiles and finds cold caches.
  profiler.time_call(function, Granularity::whole);
  for (const std::unique_ptr<Segment>& segment : profiler.segments_) {
    for (Series& series : segment->series) series.unread = nullptr;
  }
  for (int repeat = 0; repeat < repeats; ++repeat) {
    profiler.time_call(function, Granularity::whole);
    profiler.time_call(function, Granularity::kernels);
    profiler.read_laps();
  }
  Profile profile{.calls = 1 + 2 * repeats};
  for (const std::unique_ptr<Segment>& segment : profiler.segments_) add_to(profile, *segment);
  return profile;
}

void Profiler::time_call(const std::function<void()>& function, Granularity granularity) {
  granularity_ = granularity;
  reached_ = 0;
  function();
  segments_.resize(reached_);
}

void Profiler::run(Context& context, StreamTimeline& timeline, const void* plan,
                   std::span<const Item> items) {
  if (reached_ == segments_.size()) segments_.emplace_back();
  std::unique_ptr<Segment>& segment = segments_[reached_];
  if (!segment || segment->device != context.device() || segment->plan != plan ||
      !std::ranges::equal(segment->items, items, {}, &Item::problem, &Item::problem)) {
    segment =
        std::make_unique<Segment>(Segment{context.device(), plan, {items.begin(), items.end()}});
  }
  ++reached_;

  // The segment's own kernels are used, since they live as long as its stopwatches.
  std::vector<Launch> launches;
  launches.reserve(items.size());
  for (std::size_t at = 0; at < items.size(); ++at) {
    launches.push_back(items[at].launch);
    launches.back().kernel = segment->items[at].kernel.get();
  }
  Series& series = segment->series[static_cast<std::size_t>(granularity_)];
  if (!series.stopwatch)
    series.stopwatch = make_stopwatch(context.backend(), launches, granularity_);
  for (std::size_t at = 0; at < launches.size(); ++at) series.stopwatch->rebind(at, launches[at]);
  series.stopwatch->replay(timeline.queue());
  series.unread = &timeline;
}

void Profiler::read_laps() {
  for (const std::unique_ptr<Segment>& segment : segments_) {
    for (Series& series : segment->series) {
      if (StreamTimeline* timeline = std::exchange(series.unread, nullptr)) {
        series.replays.push_back(series.stopwatch->laps(timeline->queue()));
      }
    }
  }
}

void Profiler::add_to(Profile& profile, const Segment& segment) {
  const auto& [whole, kernels] = segment.series;
  require<UnsupportedError>(!whole.replays.empty() && !kernels.replays.empty(),
                            "profile: expected a function that launches the same kernels each "
                            "time, but the last two of its {} calls differed",
                            profile.calls);
  profile.seconds += typical_laps(whole.replays).front().seconds;

  const std::size_t first = profile.kernels.size();
  for (const Item& item : segment.items) {
    const ir::Work work = ir::work_of(item.problem);
    profile.kernels.push_back({.name = item.kernel->name,
                               .operations = item.operations.empty() ? work.kind : item.operations,
                               .kind = work.kind,
                               .shapes = work.shapes,
                               .device = segment.device,
                               .flops = work.flops,
                               .bytes = work.bytes});
  }
  for (const Lap& lap : typical_laps(kernels.replays)) {
    KernelProfile& kernel = profile.kernels[first + lap.position];
    kernel.seconds += lap.seconds;
    kernel.parts.push_back({lap.name, lap.seconds});
  }
  for (KernelProfile& kernel : std::span(profile.kernels).subspan(first)) {
    if (kernel.parts.size() == 1) kernel.parts.clear();
  }
}

}  // namespace tenslet::runtime
