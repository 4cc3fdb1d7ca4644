// A profile as text, and as a trace.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include <tenslet/profile.hpp>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "io/file.hpp"
#include "runtime/profiler.hpp"

namespace tenslet {
namespace {

using Json = nlohmann::ordered_json;

constexpr int max_repeats = 100'000;

/// Kernels that share a line of a table, as the sum of their figures.
struct Line {
  KernelProfile sum;
  int count = 1;

  void add(const KernelProfile& kernel) {
    ++count;
    sum.seconds += kernel.seconds;
    sum.flops += kernel.flops;
    sum.bytes += kernel.bytes;
    sum.parts.resize(std::min(sum.parts.size(), kernel.parts.size()));
    for (std::size_t at = 0; at < sum.parts.size(); ++at) {
      sum.parts[at].seconds += kernel.parts[at].seconds;
    }
  }
};

/// The longest first.
template <class KeyOf>
std::vector<Line> lines_of(const std::vector<KernelProfile>& kernels, const KeyOf& key_of) {
  std::vector<Line> lines;
  std::map<std::invoke_result_t<KeyOf, KernelProfile>, std::size_t> places;
  for (const KernelProfile& kernel : kernels) {
    const auto [place, is_new] = places.try_emplace(key_of(kernel), lines.size());
    if (is_new) {
      lines.push_back({kernel});
    } else {
      lines[place->second].add(kernel);
    }
  }
  std::ranges::stable_sort(lines, std::greater(),
                           [](const Line& line) { return line.sum.seconds; });
  return lines;
}

double ratio(double amount, double whole) { return whole > 0 ? amount / whole : 0; }

std::string headings(std::string_view subject) {
  return fmt::format("\n{:>6} {:>10} {:>5} {:>10} {:>8} {:>7}  {}\n", "share", "us", "count",
                     "us each", "TFLOP/s", "GB/s", subject);
}

std::string figures(const Line& line, double all_seconds) {
  const KernelProfile& sum = line.sum;
  const double teraflops = ratio(sum.flops, sum.seconds) * 1e-12;
  return fmt::format(
      "{:>5.1f}% {:>10.1f} {:>5} {:>10.2f} {:>8} {:>7.1f}", 100 * ratio(sum.seconds, all_seconds),
      sum.seconds * 1e6, line.count, sum.seconds * 1e6 / line.count,
      teraflops > 0 ? fmt::format("{:.4g}", teraflops) : "-", ratio(sum.bytes, sum.seconds) * 1e-9);
}

/// A slice on the one track. Whole nanoseconds, which Perfetto keeps, make neighbours meet exactly.
Json slice(const std::string& name, const std::string& kind, double start, double end) {
  const double first = std::round(start * 1e9);
  const double length = std::round(end * 1e9) - first;
  return {{"name", name},        {"cat", kind}, {"ph", "X"}, {"ts", first / 1e3},
          {"dur", length / 1e3}, {"pid", 1},    {"tid", 1}};
}

}  // namespace

Profile profile(const std::function<void()>& function, const ProfileOptions& options) {
  require(function != nullptr, "profile: expected a function, but got none");
  require(options.repeats >= 1 && options.repeats <= max_repeats,
          "profile: expected 1 to {} repeats, but got {}", max_repeats, options.repeats);
  require<UnsupportedError>(
      graph::Trace::current() == nullptr && runtime::Profiler::current() == nullptr,
      "profile: it cannot be called inside a compiled function or another profile");
  return runtime::Profiler::measure(function, options.repeats);
}

std::string Profile::report() const {
  double all_seconds = 0;
  for (const KernelProfile& kernel : kernels) all_seconds += kernel.seconds;
  std::string text = fmt::format(
      "A call takes {:.1f} us. Timed one by one, its {} kernel{} {:.1f} us.\n", seconds * 1e6,
      kernels.size(), kernels.size() == 1 ? " takes" : "s take", all_seconds * 1e6);
  if (kernels.empty()) return text;

  text += headings("kernel (operations) shapes");
  const auto identity = [](const KernelProfile& kernel) {
    return std::tuple(kernel.name, kernel.operations, kernel.shapes, kernel.bytes);
  };
  for (const Line& line : lines_of(kernels, identity)) {
    text += fmt::format("{}  {} ({}) {}\n", figures(line, all_seconds), line.sum.name,
                        line.sum.operations, line.sum.shapes);
    for (const KernelPart& part : line.sum.parts) {
      text += fmt::format("{:>34.2f}{:21}{}\n", part.seconds * 1e6 / line.count, "", part.name);
    }
  }
  text += headings("kind");
  for (const Line& line :
       lines_of(kernels, [](const KernelProfile& kernel) { return kernel.kind; }))
    text += fmt::format("{}  {}\n", figures(line, all_seconds), line.sum.kind);
  return text;
}

void Profile::save_trace(const std::filesystem::path& path) const {
  Json events = Json::array();
  events.push_back(
      {{"name", "process_name"}, {"ph", "M"}, {"pid", 1}, {"args", {{"name", "Tenslet"}}}});
  double start = 0;
  for (const KernelProfile& kernel : kernels) {
    const double end = start + kernel.seconds;
    events.push_back(slice(kernel.name, kernel.kind, start, end));
    events.back()["args"] = {{"operations", kernel.operations},
                             {"shapes", kernel.shapes},
                             {"device", to_string(kernel.device)},
                             {"TFLOP/s", ratio(kernel.flops, kernel.seconds) * 1e-12},
                             {"GB/s", ratio(kernel.bytes, kernel.seconds) * 1e-9}};
    for (const KernelPart& part : kernel.parts) {
      events.push_back(slice(part.name, kernel.kind, start, std::min(start + part.seconds, end)));
      start += part.seconds;
    }
    start = end;
  }
  const std::string text = Json{{"traceEvents", std::move(events)}, {"displayTimeUnit", "ns"}}.dump(
      -1, ' ', false, Json::error_handler_t::replace);
  io::ReplacementFile file(path);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

}  // namespace tenslet
