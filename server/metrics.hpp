// Prometheus' text format, and what is counted about requests.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "http/message.hpp"

namespace tenslet::server {

/// As it stands between a sample's braces: name="value".
std::string label(std::string_view name, std::string_view value);

/// Of durations.
struct Histogram {
  static constexpr std::array bounds{0.001, 0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.1,  0.25,
                                     0.5,   1.0,    2.5,   5.0,  10.0, 30.0,  60.0, 300.0};

  void observe(Clock::duration duration);

  /// Each counts all that are at most its bound.
  std::array<std::int64_t, bounds.size()> buckets{};
  std::int64_t count = 0;
  double seconds = 0;
};

/// Takes samples in any order, and keeps those of a metric together. Names get "tenslet_" in front.
class Exposition {
 public:
  void gauge(std::string_view name, std::string_view help, std::string_view labels,
             std::int64_t value);
  void counter(std::string_view name, std::string_view help, std::string_view labels,
               std::int64_t value);
  void histogram(std::string_view name, std::string_view help, std::string_view labels,
                 const Histogram& histogram);

  std::string text() const;

 private:
  std::string& lines_of(std::string_view name, std::string_view type, std::string_view help);

  std::map<std::string, std::string> metrics_;
};

/// Any thread may call it.
class RequestMetrics {
 public:
  void add(const Report& report, Clock::time_point end);
  void expose(Exposition& exposition) const;

 private:
  struct OfModel {
    std::int64_t input_tokens = 0;
    std::int64_t output_tokens = 0;
    Histogram duration;
    Histogram first_token;
    Histogram later_token;
  };

  mutable std::mutex mutex_;
  /// By route and status.
  std::map<std::pair<std::string_view, int>, std::int64_t> requests_;
  std::map<std::string_view, OfModel> models_;
};

/// The request's line in the log, as pairs of the form key=value.
std::string log_line(const Report& report, Clock::time_point end);

}  // namespace tenslet::server
