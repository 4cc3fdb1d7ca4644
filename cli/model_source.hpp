// The options that say which model a command runs.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tenslet/models/checkpoint.hpp>

#include "command.hpp"

namespace tenslet::cli {

struct ModelSource {
  std::string model;
  std::string revision = "main";

  /// --model and --revision, and then `others`.
  std::vector<Option> options(const std::vector<Option>& others);

  /// Throws UsageError if no model was named. `example` is one that the command can run.
  void require(std::string_view command, std::string_view example) const;

  /// As `hub::with_checkpoint`, showing downloads and any fall back to the cache.
  void read(const std::function<void(const models::Checkpoint&)>& reader) const;
};

}  // namespace tenslet::cli
