#pragma once

#include <cstdint>
#include <span>
#include <string>

#include <tenslet/io.hpp>
#include <tenslet/output_file.hpp>

#include "job.hpp"
#include "spool.hpp"

namespace tenslet::cli {

/// Writes a row for each item as it comes: to a NumPy file if `path` ends in .npy, and otherwise to
/// safetensors. What was at `path` stays until `finish`, and for good if every item failed.
class VectorFile final : public JobOutput {
 public:
  /// Only safetensors can hold the metadata, and the lines that the rows came from.
  VectorFile(const std::string& path, std::int64_t width, bool has_lines, Metadata metadata);

  void write(std::span<const Item> items, std::span<const float> values) override;
  void finish() override;

 private:
  /// Of the same length for any number of rows.
  std::string header() const;

  OutputFile file_;
  bool is_npy_;
  std::int64_t width_;
  bool has_lines_;
  Metadata metadata_;

  std::int64_t rows_ = 0;
  std::int64_t last_line_ = 0;
  bool has_result_ = false;
  Spool lines_;
};

}  // namespace tenslet::cli
