#include "runtime/stopwatch.hpp"

namespace tenslet::runtime {
namespace {

class MarkerStopwatch final : public Stopwatch {
 public:
  MarkerStopwatch(Backend& backend, std::span<const Launch> launches, Grain grain)
      : backend_(backend), launches_(launches.begin(), launches.end()), grain_(grain) {}

  void rebind(std::size_t position, const Launch& launch) override { launches_[position] = launch; }

  void replay(Queue& queue) override {
    markers_.clear();
    markers_.push_back(backend_.mark(queue, true));
    for (const Launch& launch : launches_) {
      backend_.launch(queue, launch);
      if (grain_ == Grain::kernels || &launch == &launches_.back()) {
        markers_.push_back(backend_.mark(queue, true));
      }
    }
  }

  std::vector<Lap> laps(Queue& /*queue*/) override {
    std::vector<Lap> laps;
    for (std::size_t at = 0; at + 1 < markers_.size(); ++at) {
      laps.push_back({at, launches_[at].kernel->name,
                      backend_.seconds_between(*markers_[at], *markers_[at + 1])});
    }
    return laps;
  }

 private:
  Backend& backend_;
  std::vector<Launch> launches_;
  Grain grain_;
  std::vector<std::unique_ptr<Marker>> markers_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_stopwatch(Backend& backend, std::span<const Launch> launches,
                                          Stopwatch::Grain grain) {
  if (auto* timekeeper = dynamic_cast<Timekeeper*>(&backend)) {
    if (std::unique_ptr<Stopwatch> own = timekeeper->record_timed(launches, grain)) return own;
  }
  return std::make_unique<MarkerStopwatch>(backend, launches, grain);
}

}  // namespace tenslet::runtime
