#pragma once

#include <nlohmann/json_fwd.hpp>

#include <span>
#include <string>
#include <string_view>

#include "job.hpp"

namespace tenslet::cli {

/// Prints each item's `printed`: as it is, as a line under --jsonl, or under --json in a list.
class Records final : public JobOutput {
 public:
  /// `key` is that of the list.
  Records(const JobInput& input, const JobOptions& options, const SharedOptions& shared,
          std::string key);

  bool is_json() const { return is_list_ || has_lines_; }
  /// An item's object: its place, and `key` with `value`, which is JSON. Any thread may call it.
  std::string record(const Item& item, std::string_view key, std::string_view value) const;

  void print(const Item& item);
  void write(std::span<const Item> items, std::span<const float> values) override;
  void finish() override;

 private:
  const JobInput& input_;
  std::string key_;
  bool is_list_;
  bool has_lines_;
  bool has_printed_ = false;
};

/// On one line. What is not UTF-8, as a file's name may be, is replaced.
std::string dump(const nlohmann::ordered_json& value);

/// "[1.5, 2]", where each number is the shortest that reads back as the same float32.
std::string json_list(std::span<const float> values);

}  // namespace tenslet::cli
