// Between a module's state_dict and the tensors that a checkpoint stores, in both directions.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/io.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/nn.hpp>

namespace tenslet::models {

/// How a module's tensors are stored. A pattern matches the start of a name, and # in it stands for
/// a number, such as a layer's.
struct NameTable {
  struct Rule {
    /// What follows this pattern in a name, such as "weight", follows each of `stored` too.
    std::string name;
    /// Several are packed along the first axis, as queries, keys and values are.
    std::vector<std::string> stored;
    /// Their sizes along it, in proportion to one another. By default they are equal.
    std::vector<std::int64_t> shares{};
    /// Whether a matrix is stored transposed.
    bool transposed = false;
  };

  /// The first that matches applies. A name that none matches is stored as it is.
  std::vector<Rule> rules{};
  /// A start that stored names may have or lack, such as "bert.". The patterns below go without.
  std::string base_prefix{};
  /// If there are any, stored tensors outside them are heads for other tasks, and are not read.
  std::vector<std::string> body{};
  /// Other stored tensors that are not read.
  std::vector<std::string> ignored{};
  /// Stored tensors that the module does not use, but that a `Network` keeps to save them again.
  std::vector<std::string> kept{};
  /// Tensors that no result depends on. They are zeros unless stored, and are not saved.
  std::vector<std::string> inert{};
  /// A stored name, and the one that it is a copy of and may stand in for, as a tied head does.
  std::vector<std::pair<std::string, std::string>> tied{};
  /// Whether a checkpoint that has both of such a pair is refused if they differ.
  bool compare_tied = false;
  /// The module's child, an `Embedding`, that a `QuantizedEmbedding` may take the place of.
  std::string token_embedding{};
};

/// Fills each tensor of `module`'s state_dict from the checkpoint, in the dtype that it has, and
/// puts it on `device`. A linear layer's weight stays quantized if it is stored so. The host holds
/// a few at a time. Made with `Init::allocate` off, the module takes no memory until its shapes
/// have been checked. A FileError lists every missing, unknown and misshapen tensor at once, and an
/// OutOfMemoryError says what the weights need if the device has less. Nothing has changed then.
TENSLET_API void load_weights(const nn::Module& module, const Checkpoint& checkpoint,
                              const NameTable& table = {}, Device device = default_device());

/// The reverse: views of the tensors of a state_dict, unpacked and under their stored names.
TENSLET_API NamedTensors stored_weights(const NamedTensors& state, const NameTable& table);

}  // namespace tenslet::models
