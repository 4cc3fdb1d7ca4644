// Tenslet's side of bench/compare.py.
#include "bench_server.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <iostream>
#include <optional>
#include <thread>

#include <tenslet/error.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/stream.hpp>

#include "benchmark.hpp"
#include "command.hpp"

namespace tenslet::cli {
namespace {

using bench::Benchmark;
using bench::Row;
using Json = nlohmann::ordered_json;

constexpr std::int64_t eager_elements = 1024;
constexpr int eager_operations = 5000;

Json describe_calls(const bench::Workload& workload, std::int64_t calls) {
  Json inputs = Json::array();
  for (const bench::Argument& input : workload.inputs) {
    inputs.push_back({{"name", input.name},
                      {"shape", std::vector(input.shape.begin(), input.shape.end())},
                      {"deviation", input.deviation}});
  }
  Json weights = Json::object();
  for (const auto& [name, weight] : workload.weights) {
    weights[name] = std::vector(weight.shape().begin(), weight.shape().end());
  }
  return {{"calls", calls}, {"inputs", inputs}, {"weights", weights}};
}

/// One call of a row needs all of its kernels, and little memory.
void compile_rows(const std::vector<Row>& rows) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t at = next++; at < rows.size(); at = next++) {
      Benchmark(rows[at], {.most_calls = 1}).sample();
    }
  };
  std::vector<std::future<void>> workers(std::max(1U, std::thread::hardware_concurrency()));
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
}

/// By the host's clock, so it is the slower of the host and the device.
double eager_seconds(Device device) {
  using Clock = std::chrono::steady_clock;
  const Tensor x = ones({eager_elements}, float32, device);
  std::array<double, 7> times{};
  for (double& seconds : times) {
    const Clock::time_point start = Clock::now();
    Tensor y;
    for (int count = 0; count < eager_operations; ++count) y = x + x;
    sum(y).item<float>();
    seconds = std::chrono::duration<double>(Clock::now() - start).count() / eager_operations;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

class Server {
 public:
  explicit Server(std::vector<Row> rows) : rows_(std::move(rows)) {}

  Json answer(const Json& request) {
    const auto action = request.at("do").get<std::string>();
    const Device device = rows_.front().device;
    if (action == "prepare") return prepare(row_of(request), request.value("zeros", false));
    if (action == "describe") {
      const Row row = row_of(request);
      const bench::Workload workload = bench::make_workload(row);
      return describe_calls(workload, bench::call_count(row, workload));
    }
    if (action == "compile") {
      std::vector<Row> rows;
      for (const Json& id : request.at("ids")) rows.push_back(row_of({{"id", id}}));
      compile_rows(rows);
      return Json::object();
    }
    if (action == "first_result") {
      const Tensor x = ones({eager_elements}, float32, device);
      return {{"sum", sum(x + x).item<float>()}};
    }
    if (action == "time_eager") return {{"us", eager_seconds(device) * 1e6}};
    if (action != "time" && action != "sample") throw UsageError("no request is called " + action);
    if (!benchmark_) throw UsageError("no row has been prepared");
    if (action == "time") return {{"us", benchmark_->time_once() * 1e6}};
    save(request.at("path").get<std::string>(), benchmark_->sample());
    return Json::object();
  }

 private:
  Row row_of(const Json& request) const {
    const auto id = request.at("id").get<std::string>();
    if (request.contains("on")) {
      return bench::select_rows({.patterns = {id},
                                 .device = request.at("on").get<std::string>(),
                                 .dtype = parse_dtype(request.at("dtype").get<std::string>())})
          .front();
    }
    const auto row = std::ranges::find(rows_, id, &Row::id);
    if (row == rows_.end()) throw UsageError("the command line selects no row called " + id);
    return *row;
  }

  Json prepare(const Row& row, bool zeros) {
    benchmark_.reset();
    // Other processes may need what the last row has left, on whichever device that was.
    release_cached_memory(std::exchange(last_device_, row.device).value_or(row.device));
    reset_peak_bytes(row.device);
    const Benchmark& benchmark = benchmark_.emplace(row, bench::BenchmarkOptions{.zeros = zeros});
    Json answer = describe_calls(benchmark.workload(), benchmark.calls());
    answer.update({{"launches", benchmark.launches()},
                   {"peak_bytes", stats(row.device).peak_bytes},
                   {"flops", benchmark.workload().flops},
                   {"bytes", benchmark.bytes()}});
    return answer;
  }

  std::vector<Row> rows_;
  std::optional<Benchmark> benchmark_;
  std::optional<Device> last_device_;
};

}  // namespace

void serve_benchmarks(std::vector<Row> rows) {
  Server server(std::move(rows));
  for (std::string line; std::getline(std::cin, line);) {
    Json answer;
    try {
      answer = server.answer(Json::parse(line));
    } catch (const std::exception& error) {
      answer = {{"error", error.what()}};
    }
    std::cout << answer.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  }
}

}  // namespace tenslet::cli
