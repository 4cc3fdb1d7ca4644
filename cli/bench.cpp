// `tenslet bench`: times rows for a reader, or serves them to bench/compare.py.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <filesystem>
#include <memory>

#include <tenslet/error.hpp>

#include "bench_server.hpp"
#include "benchmark.hpp"
#include "command.hpp"

namespace tenslet::cli {
namespace {

using bench::Benchmark;
using bench::Row;
using Json = nlohmann::ordered_json;

constexpr double seconds_per_row = 0.5;

struct BenchOptions {
  std::vector<std::string> patterns;
  double scale = 1;
  bool list = false;
  bool serve = false;
  bool profile = false;
  std::string trace_folder;
};

std::vector<Row> select_rows(const BenchOptions& options, const SharedOptions& shared) {
  bench::Selection selection{
      .patterns = options.patterns, .device = shared.device(), .scale = options.scale};
  if (!shared.dtype_name.empty()) selection.dtype = shared.dtype();
  try {
    return bench::select_rows(selection);
  } catch (const ArgumentError& error) {
    throw UsageError(error.what());
  }
}

void print_line(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void print_json(const Json& json) {
  print_line(json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Json to_json(const Dims& dims) { return std::vector(dims.begin(), dims.end()); }

Json to_json(const Row& row) {
  const DeviceInfo info = describe(row.device);
  return {{"id", row.id},
          {"kind", name_of(row.kind)},
          {"sizes", to_json(row.sizes)},
          {"dtype", to_string(row.dtype)},
          {"tf32", row.settings.precision == Precision::tf32},
          {"peer", row.peer},
          {"target", row.target ? Json(*row.target) : Json()},
          {"on", to_string(row.device)},
          {"device", info.name},
          {"compute_units", info.compute_units},
          {"memory_bytes", info.memory_bytes},
          {"is_software", info.is_software}};
}

std::string headings() {
  return fmt::format("{:<26} {:<22} {:<9} {:<7}", "id", "sizes", "dtype", "device");
}

std::string columns(const Row& row) {
  std::string sizes;
  for (const std::int64_t size : row.sizes)
    sizes += fmt::format("{}{}", sizes.empty() ? "" : "x", size);
  return fmt::format("{:<26} {:<22} {:<9} {:<7}", row.id, sizes, to_string(row.dtype),
                     to_string(row.device));
}

int list(const std::vector<Row>& rows, bool as_json) {
  if (as_json) {
    Json entries = Json::array();
    for (const Row& row : rows) entries.push_back(to_json(row));
    print_json(entries);
    return exit_success;
  }
  print_line(headings() + " work");
  for (const Row& row : rows) print_line(fmt::format("{} {}", columns(row), name_of(row.kind)));
  return exit_success;
}

Json to_json(const Profile& profile) {
  Json kernels = Json::array();
  for (const KernelProfile& kernel : profile.kernels) {
    Json parts = Json::array();
    for (const KernelPart& part : kernel.parts) {
      parts.push_back({{"name", part.name}, {"us", part.seconds * 1e6}});
    }
    kernels.push_back({{"name", kernel.name},
                       {"operations", kernel.operations},
                       {"kind", kernel.kind},
                       {"shapes", kernel.shapes},
                       {"us", kernel.seconds * 1e6},
                       {"flops", kernel.flops},
                       {"bytes", kernel.bytes},
                       {"parts", parts}});
  }
  return {{"us", profile.seconds * 1e6}, {"kernels", kernels}};
}

/// Adds the profile to `entry`, saves its trace if that is asked for, and returns its report.
std::string profile(const Benchmark& benchmark, const BenchOptions& options, Json& entry) {
  const Profile profile = benchmark.profile(seconds_per_row);
  entry["profile"] = to_json(profile);
  if (!options.trace_folder.empty()) {
    std::filesystem::create_directories(options.trace_folder);
    profile.save_trace(std::filesystem::path(options.trace_folder) /
                       (entry["id"].get<std::string>() + ".json"));
  }
  return "\n\n" + profile.report();
}

/// Adds the figures to `entry`, and returns them as the table shows them.
std::string measure(const Row& row, const BenchOptions& options, Json& entry) {
  const Benchmark benchmark(row);
  const double seconds = benchmark.median_time(seconds_per_row);
  const double teraflops = benchmark.workload().flops / seconds * 1e-12;
  const double gigabytes = benchmark.bytes() / seconds * 1e-9;
  entry.update({{"tenslet_us", seconds * 1e6},
                {"tflop_per_s", teraflops},
                {"gb_per_s", gigabytes},
                {"launches", benchmark.launches()}});
  const bool profiles = options.profile || !options.trace_folder.empty();
  return fmt::format("{:>11.1f} {:>9} {:>8.1f} {:>8}{}", seconds * 1e6,
                     teraflops > 0 ? fmt::format("{:.4g}", teraflops) : "-", gigabytes,
                     benchmark.launches(), profiles ? profile(benchmark, options, entry) : "");
}

int run_rows(const std::vector<Row>& rows, const BenchOptions& options, bool as_json) {
  Json entries = Json::array();
  for (const Row& row : rows) entries.push_back(to_json(row));
  if (!as_json) {
    print_line(describe(rows.front().device).name);
    print_line(fmt::format("{} {:>11} {:>9} {:>8} {:>8}", headings(), "us", "TFLOP/s", "GB/s",
                           "launches"));
  }
  int code = exit_success;
  for (std::size_t at = 0; at < rows.size(); ++at) {
    std::string figures;
    try {
      figures = measure(rows[at], options, entries[at]);
      release_cached_memory(rows[at].device);
    } catch (const Error& error) {
      entries[at]["error"] = error.what();
      figures = fmt::format("failed: {}", error.what());
      code = exit_failure;
    }
    if (!as_json) print_line(columns(rows[at]) + " " + figures);
  }
  if (as_json) print_json(entries);
  return code;
}

}  // namespace

Command bench_command() {
  const auto options = std::make_shared<BenchOptions>();
  return {
      .name = "bench",
      .summary = "Time kernels and whole models",
      .epilog =
          "A pattern is a row's id, the start of ids (gemm) or a glob ('*-mma'). Without one, the\n"
          "rows meant for the device run. Give sizes of your own as gemm:MxNxK,\n"
          "attention:BATCHxHEADSxLENGTHxDIM, encoder:LAYERSxWIDTHxHEADSxBATCHxLENGTH (a BERT), or\n"
          "after any row's id: memory-norm:4096x1000. 'sweep' is 100 more rows, of seeded random\n"
          "sizes. A time is the median per call in a compiled function, on random data that is\n"
          "not in the cache.",
      .options = {{"patterns", "PATTERN", "The rows to run", &options->patterns},
                  {"--scale", "FACTOR", "Multiply the sizes, in steps of 8", &options->scale},
                  {"--list", "", "Show the rows and run nothing", &options->list},
                  {"--profile", "", "List each row's kernels with their times and rates",
                   &options->profile},
                  {"--trace", "FOLDER", "Profile, and save FOLDER/ID.json for Perfetto",
                   &options->trace_folder},
                  {"--serve", "", "Take requests from bench/compare.py on standard input",
                   &options->serve}},
      .run = [options](const SharedOptions& shared) {
        const std::vector<Row> rows = select_rows(*options, shared);
        if (options->list) return list(rows, shared.json);
        if (!options->serve) return run_rows(rows, *options, shared.json);
        serve_benchmarks(rows);
        return exit_success;
      }};
}

}  // namespace tenslet::cli
