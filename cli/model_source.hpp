// The options that say which model a command runs.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "command.hpp"

namespace tenslet::cli {

struct ModelSource {
  std::string model;
  std::string revision = "main";

  /// --model and --revision, and then `others`.
  std::vector<Option> options(const std::vector<Option>& others);

  /// Throws UsageError if no model was named, or an adapter. `example` is one that the command can
  /// run.
  void require(std::string_view command, std::string_view example) const;

  /// As `hub::with_checkpoint`, showing downloads and any fall back to the cache.
  void read(const std::function<void(const models::Checkpoint&)>& reader) const;
};

struct Decoder {
  models::Tokenizer tokenizer;
  std::shared_ptr<models::CausalLM> model;
};

/// For the commands that run a language model.
struct DecoderSource : ModelSource {
  std::string quantize{};
  std::string adapter{};

  /// Gives the model that of --adapter, if one was named, and does not merge it.
  void add_adapter(models::CausalLM& target) const;
  /// For inference: also merges it, if the weights are float32. `load` calls it.
  void apply_adapter(models::CausalLM& target) const;

  /// --model, --revision, --quantize and --adapter, and then `others`.
  std::vector<Option> options(std::vector<Option> others);

  /// What --quantize, --device and --dtype say.
  models::LoadOptions load_options(const SharedOptions& shared) const;

  /// Loads it as --device and --dtype say, and shows the progress of a long load. `prepare` gets
  /// the tokenizer first, so that what it throws comes before the weights are read.
  Decoder load(const SharedOptions& shared,
               const std::function<void(const models::Tokenizer&)>& prepare = {}) const;
};

}  // namespace tenslet::cli
