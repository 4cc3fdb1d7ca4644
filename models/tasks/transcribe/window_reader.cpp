#include "tasks/transcribe/window_reader.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include <tenslet/device.hpp>
#include <tenslet/models/interrupt.hpp>

namespace tenslet::models {

/// One recording, as items.
class WindowReader::Source {
 public:
  Source(WindowReader& reader, std::size_t index)
      : reader_(reader), index_(index), cutter_(reader.options_) {}

  Item next() {
    Item item{.recording = index_};
    try {
      std::optional<Window> window = reader_.is_abandoned(index_) ? std::nullopt : read_window();
      if (window) return {index_, std::move(*window)};
    } catch (...) {
      item.error = std::current_exception();
    }
    item.window.start = cutter_.taken();
    item.is_last = true;
    return item;
  }

 private:
  std::optional<Window> read_window() {
    // A long piece is checked a part at a time, so that its first window does not wait for all.
    constexpr std::size_t part_samples = 1 << 16;
    while (!is_at_end_) {
      if (std::optional<Window> window = cutter_.next(checked_)) return window;
      // A live recording may take half a minute to fill a window.
      InterruptScope::poll();
      if (piece_.empty()) piece_ = reader_.recordings_[index_].read();
      is_at_end_ = piece_.empty();
      checked_ = piece_.first(std::min(piece_.size(), part_samples));
      piece_ = piece_.subspan(checked_.size());
      require_finite(checked_, cutter_.taken());
    }
    return cutter_.flush();
  }

  WindowReader& reader_;
  std::size_t index_;
  WindowCutter cutter_;
  /// What the cutter has yet to take of the last piece: first the one, and then the other.
  std::span<const float> checked_;
  std::span<const float> piece_;
  bool is_at_end_ = false;
};

WindowReader::WindowReader(std::span<const Recording> recordings,
                           const WindowCutter::Options& options, std::size_t ahead)
    : recordings_(recordings), options_(options), ahead_(ahead) {
  const auto threads =
      std::min<std::int64_t>({std::ranges::count(recordings, false, &Recording::is_live),
                              describe("cpu").compute_units, static_cast<std::int64_t>(ahead)});
  while (std::ssize(threads_) < threads) {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

WindowReader::~WindowReader() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

/// Recordings are claimed in order, so the current one always has a thread, or gets the next.
void WindowReader::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (unclaimed_ < recordings_.size() && !stop.stop_requested()) {
    const std::size_t index = unclaimed_++;
    if (recordings_[index].is_live) continue;
    Source source(*this, index);
    const auto has_room = [&] {
      return (index == current_ ? queues_[index].size() : queued_) < ahead_;
    };
    for (bool is_last = false; !is_last;) {
      changed_.wait(lock, stop, has_room);
      if (stop.stop_requested()) return;
      lock.unlock();
      Item item = source.next();
      lock.lock();
      is_last = item.is_last;
      queues_[index].push_back(std::move(item));
      ++queued_;
      changed_.notify_all();
    }
  }
}

WindowReader::Item WindowReader::take_queued() {
  while (true) {
    InterruptScope::poll();
    std::unique_lock lock(mutex_);
    std::deque<Item>& queue = queues_[current_];
    if (!changed_.wait_for(lock, std::chrono::milliseconds(50), [&] { return !queue.empty(); })) {
      continue;
    }
    Item item = std::move(queue.front());
    queue.pop_front();
    --queued_;
    return item;
  }
}

WindowReader::Item WindowReader::next() {
  if (is_live() && !live_) live_ = std::make_unique<Source>(*this, current_);
  Item item = live_ ? live_->next() : take_queued();
  if (item.is_last) {
    live_.reset();
    const std::scoped_lock lock(mutex_);
    queues_.erase(current_++);
    is_current_abandoned_ = false;
  }
  changed_.notify_all();
  return item;
}

void WindowReader::abandon(std::size_t recording) {
  const std::scoped_lock lock(mutex_);
  if (recording == current_) is_current_abandoned_ = true;
}

bool WindowReader::is_abandoned(std::size_t recording) {
  const std::scoped_lock lock(mutex_);
  return recording == current_ && is_current_abandoned_;
}

}  // namespace tenslet::models
