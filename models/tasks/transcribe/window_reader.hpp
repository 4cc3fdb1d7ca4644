// Reads and cuts recordings on other threads, a bounded number of windows ahead of the device.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <thread>
#include <vector>

#include <tenslet/models/transcriber.hpp>

#include "tasks/transcribe/cutter.hpp"

namespace tenslet::models {

class WindowReader {
 public:
  struct Item {
    std::size_t recording = 0;
    Window window{};
    /// A recording's last item has no samples, and may have the error that ended it.
    bool is_last = false;
    std::exception_ptr error{};
  };

  /// It holds up to `ahead` windows of the current recording, and as many of the later ones.
  WindowReader(std::span<const Recording> recordings, const WindowCutter::Options& options,
               std::size_t ahead);
  WindowReader(const WindowReader&) = delete;
  WindowReader& operator=(const WindowReader&) = delete;
  ~WindowReader();

  bool has_ended() const { return current_ == recordings_.size(); }
  /// Whether `next` would read a live recording, which it does on the calling thread.
  bool is_live() const { return !has_ended() && recordings_[current_].is_live; }
  /// Waits for the next item, in the order of the recordings and of time.
  Item next();
  /// Has that recording end soon, if it has not yet.
  void abandon(std::size_t recording);

 private:
  class Source;

  void work(const std::stop_token& stop);
  bool is_abandoned(std::size_t recording);
  Item take_queued();

  std::span<const Recording> recordings_;
  WindowCutter::Options options_;
  std::size_t ahead_;
  std::unique_ptr<Source> live_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  /// The recording whose items come next, and the first that no thread has started on.
  std::size_t current_ = 0;
  std::size_t unclaimed_ = 0;
  bool is_current_abandoned_ = false;
  std::map<std::size_t, std::deque<Item>> queues_;
  std::size_t queued_ = 0;
  /// Last, so that they end before what they use.
  std::vector<std::jthread> threads_;
};

}  // namespace tenslet::models
