#include "metrics.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <ctime>

namespace tenslet::server {
namespace {

double seconds_of(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

std::string sample(std::string_view name, std::string_view suffix, std::string_view labels,
                   auto value) {
  if (labels.empty()) return fmt::format("tenslet_{}{} {}\n", name, suffix, value);
  return fmt::format("tenslet_{}{}{{{}}} {}\n", name, suffix, labels, value);
}

}  // namespace

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : value) {
    if (letter == '"' || letter == '\\' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

void Histogram::observe(Clock::duration duration) {
  const double value = seconds_of(duration);
  for (std::size_t at = 0; at < bounds.size(); ++at) buckets[at] += value <= bounds[at] ? 1 : 0;
  ++count;
  seconds += value;
}

std::string& Exposition::lines_of(std::string_view name, std::string_view type,
                                  std::string_view help) {
  std::string& lines = metrics_[std::string(name)];
  if (lines.empty()) {
    lines = fmt::format("# HELP tenslet_{0} {1}\n# TYPE tenslet_{0} {2}\n", name, help, type);
  }
  return lines;
}

void Exposition::gauge(std::string_view name, std::string_view help, std::string_view labels,
                       std::int64_t value) {
  lines_of(name, "gauge", help) += sample(name, "", labels, value);
}

void Exposition::counter(std::string_view name, std::string_view help, std::string_view labels,
                         std::int64_t value) {
  lines_of(name, "counter", help) += sample(name, "", labels, value);
}

void Exposition::histogram(std::string_view name, std::string_view help, std::string_view labels,
                           const Histogram& histogram) {
  std::string& lines = lines_of(name, "histogram", help);
  const auto add_bucket = [&](auto bound, std::int64_t count) {
    lines += sample(name, "_bucket", fmt::format("{},le=\"{}\"", labels, bound), count);
  };
  for (std::size_t at = 0; at < Histogram::bounds.size(); ++at) {
    add_bucket(Histogram::bounds[at], histogram.buckets[at]);
  }
  add_bucket("+Inf", histogram.count);
  lines += sample(name, "_sum", labels, histogram.seconds);
  lines += sample(name, "_count", labels, histogram.count);
}

std::string Exposition::text() const {
  std::string all;
  for (const auto& [name, lines] : metrics_) all += lines;
  return all;
}

void RequestMetrics::add(const Report& report, Clock::time_point end) {
  const std::lock_guard lock(mutex_);
  ++requests_[{report.route, report.status}];
  if (report.model.empty()) return;
  OfModel& model = models_[report.model];
  model.input_tokens += report.input_tokens;
  model.output_tokens += report.output_tokens;
  if (report.status == 200) model.duration.observe(end - report.start);
  if (!report.first_token) return;
  model.first_token.observe(*report.first_token - report.start);
  if (report.steps > 1) {
    model.later_token.observe((report.last_token - *report.first_token) / (report.steps - 1));
  }
}

void RequestMetrics::expose(Exposition& exposition) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, count] : requests_) {
    exposition.counter("requests_total", "Requests that have ended.",
                       fmt::format("{},status=\"{}\"", label("route", key.first), key.second),
                       count);
  }
  for (const auto& [name, model] : models_) {
    const std::string labels = label("model", name);
    exposition.counter("input_tokens_total", "Tokens that the ended requests brought.", labels,
                       model.input_tokens);
    exposition.counter("output_tokens_total", "Tokens in their answers.", labels,
                       model.output_tokens);
    exposition.histogram("request_duration_seconds", "Of the requests that succeeded.", labels,
                         model.duration);
    if (model.first_token.count == 0) continue;
    exposition.histogram("time_to_first_token_seconds", "From a request's headers.", labels,
                         model.first_token);
    exposition.histogram("time_per_output_token_seconds", "Each request's mean, after its first.",
                         labels, model.later_token);
  }
}

std::string log_line(const Report& report, Clock::time_point end) {
  std::string line = fmt::format("time={:%FT%TZ} route={} status={} seconds={:.3f}",
                                 fmt::gmtime(std::time(nullptr)), report.route, report.status,
                                 seconds_of(end - report.start));
  if (!report.model.empty()) line += " " + label("model", report.model);
  if (report.input_tokens > 0) line += fmt::format(" input_tokens={}", report.input_tokens);
  if (report.first_token) {
    line += fmt::format(" output_tokens={} first_token_seconds={:.3f}", report.output_tokens,
                        seconds_of(*report.first_token - report.start));
  }
  if (!report.fault.empty()) line += " " + label("fault", report.fault);
  return line;
}

}  // namespace tenslet::server
