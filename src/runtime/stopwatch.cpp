#include "runtime/stopwatch.hpp"

#include <exception>

namespace tenslet::runtime {
namespace {

/// All that can fail is done before the first launch, or is put off until `laps`. So a replay is
/// whole, as any recording's is.
class MarkerStopwatch final : public Stopwatch {
 public:
  MarkerStopwatch(Backend& backend, std::span<const Launch> launches, Granularity granularity)
      : backend_(backend), lap_length_(granularity == Granularity::whole ? launches.size() : 1) {
    for (std::size_t at = 0; at < launches.size(); at += lap_length_) {
      recordings_.push_back(backend.record(launches.subspan(at, lap_length_)));
      laps_.push_back({at, launches[at].kernel->name});
    }
    markers_.resize(laps_.size() + 1);
  }

  void rebind(std::size_t position, const Launch& launch) override {
    recordings_[position / lap_length_]->rebind(position % lap_length_, launch);
  }

  void replay(Queue& queue) override {
    markers_.front() = backend_.mark(queue, true);
    for (std::size_t at = 0; at < recordings_.size(); ++at) {
      recordings_[at]->replay(queue);
      try {
        markers_[at + 1] = backend_.mark(queue, true);
      } catch (const std::exception&) {
        failure_ = std::current_exception();
      }
    }
  }

  std::vector<Lap> laps(Queue& /*queue*/) override {
    if (failure_) std::rethrow_exception(failure_);
    for (std::size_t at = 0; at < laps_.size(); ++at) {
      laps_[at].seconds = backend_.seconds_between(*markers_[at], *markers_[at + 1]);
    }
    return laps_;
  }

 private:
  Backend& backend_;
  /// In launches.
  std::size_t lap_length_;
  /// One for each lap.
  std::vector<std::unique_ptr<Recording>> recordings_;
  std::vector<Lap> laps_;
  std::vector<std::unique_ptr<Marker>> markers_;
  std::exception_ptr failure_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_stopwatch(Backend& backend, std::span<const Launch> launches,
                                          Stopwatch::Granularity granularity) {
  if (auto* factory = dynamic_cast<StopwatchFactory*>(&backend)) {
    if (std::unique_ptr<Stopwatch> own = factory->record_timed(launches, granularity)) return own;
  }
  return std::make_unique<MarkerStopwatch>(backend, launches, granularity);
}

}  // namespace tenslet::runtime
