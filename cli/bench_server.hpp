#pragma once

#include <vector>

#include "rows.hpp"

namespace tenslet::cli {

/// Answers each line of JSON on standard input with one on standard output, or with {"error"}:
///
///     {"do": "describe", "id": ID}    {"calls", "inputs"}, without running the row
///     {"do": "prepare", "id": ID}     those, and {"launches", "peak_bytes", "flops", "bytes"}
///     {"do": "sample", "path": FILE}  {}, once FILE holds Benchmark::sample as safetensors
///     {"do": "time"}                  {"us"}, per call in one replay
///     {"do": "compile", "ids": IDS}   {}, once those rows' kernels are in the cache
///     {"do": "first_result"}          {"sum"}, of a little work on the first row's device
///     {"do": "time_eager"}            {"us"}, for one small eager operation there
///
/// With "on" and "dtype", an ID is any pattern for one row. With "zeros", its inputs are all zero.
void serve_benchmarks(std::vector<bench::Row> rows);

}  // namespace tenslet::cli
