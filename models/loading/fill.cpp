#include "loading/fill.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <tenslet/interop.hpp>
#include <tenslet/memory.hpp>
#include <tenslet/models/interrupt.hpp>
#include <tenslet/models/transformer.hpp>

#include "fail.hpp"
#include "loading/int8.hpp"
#include "loading/layers.hpp"
#include "loading/read_ahead.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t mebibyte = 1 << 20;
/// The most that the host holds between reading and uploading, unless one tensor is larger. It has
/// room for the head and the embedding of an 8B model in 4 bits at once.
constexpr std::int64_t most_read_ahead = 768 * mebibyte;
constexpr std::int64_t group_columns = 32;

using Parts = std::vector<nn::WeightPart>;

/// One tensor of the module's state_dict.
struct Target {
  enum class Form : std::uint8_t { as_made, as_stored, quantized };

  std::string name;
  Tensor tensor;
  /// The product that it is the weight of.
  std::optional<nn::Projection> projection{};
  Form form = Form::as_made;
  /// About what it will take on the device.
  std::int64_t bytes = 0;

  bool is_transposed() const {
    return projection && projection->order() == nn::Projection::Order::in_out;
  }
};

std::int64_t bytes_of(const Tensor& tensor, DType dtype) {
  return tensor.numel() * static_cast<std::int64_t>(size_of(dtype));
}

std::string readable(std::int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / mebibyte;
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes)
                          : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

/// Other programs may hold some of a card, which only asking for its memory shows. The allocator
/// keeps what it gets, and cuts the weights from it.
bool can_reserve(std::int64_t bytes, Device device) {
  if (device.kind() != DeviceKind::cuda || bytes < 256 * mebibyte) return true;
  try {
    empty({bytes}, uint8, device);
  } catch (const OutOfMemoryError&) {
    return false;
  }
  return true;
}

/// For a device that does not tell its memory: how much of `bytes` it is willing to allocate.
std::int64_t try_allocating(std::int64_t bytes, Device device) {
  constexpr std::int64_t piece_bytes = 64 * mebibyte;
  std::vector<Tensor> pieces;
  std::int64_t granted = 0;
  try {
    for (; granted + piece_bytes <= bytes; granted += piece_bytes) {
      pieces.push_back(empty({piece_bytes}, uint8, device));
    }
    granted = bytes;
  } catch (const OutOfMemoryError&) {
    // What was granted so far is the answer.
  }
  pieces.clear();
  release_cached_memory(device);
  return granted;
}

void require_room(const std::string& model, std::int64_t bytes, Device device) {
  const std::int64_t memory = describe(device).memory_bytes;
  const std::optional<std::int64_t> limit = memory_limit(device);
  const bool is_limited = limit && (memory == 0 || *limit < memory);
  if (!is_limited && memory == 0) {
    const std::int64_t room = bytes < 256 * mebibyte ? bytes : try_allocating(bytes, device);
    if (room == bytes) return;
    fail<OutOfMemoryError>(
        "{}: its weights need {}, but {} has room for {}. A narrower dtype or quantized weights "
        "need less",
        model, readable(bytes), to_string(device), readable(room));
  }
  const std::int64_t total = is_limited ? *limit : memory;
  const std::int64_t used = stats(device).bytes_in_use;
  const bool is_too_large = bytes > total - used;
  if (!is_too_large && can_reserve(bytes, device)) return;
  fail<OutOfMemoryError>(
      "{}: its weights need {}, but {} has {}{}, of which tensors use {}{}. A narrower dtype or "
      "quantized weights need less",
      model, readable(bytes), to_string(device), is_limited ? "a limit of " : "", readable(total),
      readable(used), is_too_large ? "" : ", and too little of the rest is free");
}

/// Decides whether a matrix will be quantized.
void choose_form(Target& target, const Loader& loader, std::optional<WeightFormat> format) {
  const Shape& shape = target.tensor.shape();
  const bool is_stored_quantized = loader.is_quantized(target.name, shape);
  if (format && is_stored_quantized) {
    fail<ArgumentError>("{}: is quantized already, so it cannot be quantized to {} as it loads",
                        loader.model_name(), to_string(*format));
  }
  if (format && shape[target.is_transposed() ? 0 : 1] % group_columns == 0) {
    target.form = Target::Form::quantized;
    // Each group has its codes, and a scale of two bytes.
    target.bytes = target.tensor.numel() / group_columns * (format == WeightFormat::q4_0 ? 18 : 34);
  } else if (is_stored_quantized && !target.is_transposed()) {
    target.form = Target::Form::as_stored;
    target.bytes = loader.stored_bytes(target.name, shape);
  }
}

Descendants blocks_of(const nn::Module& network) {
  Descendants blocks = descendants_of(network);
  std::erase_if(blocks, [](const auto& entry) {
    return dynamic_cast<const TransformerBlock*>(entry.second.get()) == nullptr;
  });
  return blocks;
}

std::optional<WeightFormat> format_of(const LoadOptions& options) {
  return options.dtype == int8 ? WeightFormat::q8_0 : options.quantize;
}

/// The largest come first: they take longest, and the rest then reuse their memory on the host.
std::vector<Target> targets_of(const nn::Module& module, const Loader& loader,
                               const LoadOptions& options) {
  const Descendants blocks = blocks_of(module);
  const auto is_chosen = [&](const std::string& name) {
    return options.dtype != int8 || std::ranges::any_of(blocks, [&](const auto& block) {
             return name.starts_with(block.first + ".");
           });
  };
  const std::map<std::string, nn::Projection> projections = module.projections();
  const std::string table = fmt::format("{}.weight", loader.table().token_embedding);
  std::vector<Target> targets;
  for (const auto& [name, tensor] : module.state_dict()) {
    Target target{.name = name, .tensor = tensor, .bytes = bytes_of(tensor, tensor.dtype())};
    if (const auto found = projections.find(name); found != projections.end()) {
      target.projection = found->second;
    }
    if (tensor.rank() == 2 && ((target.projection && is_chosen(name)) || name == table)) {
      choose_form(target, loader, format_of(options));
    }
    targets.push_back(std::move(target));
  }
  std::ranges::stable_sort(targets, std::greater(), &Target::bytes);
  return targets;
}

/// The axes from the outermost in memory to the innermost, as the tensor's layer makes it: filters
/// are channels-last, and a product's weight lies as [out, in].
Dims memory_order(const Target& target) {
  if (target.is_transposed()) return {1, 0};
  const int rank = target.tensor.rank();
  if (rank == 3) return {0, 2, 1};
  if (rank == 4) return {0, 2, 3, 1};
  Dims order = target.tensor.shape();
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Dims inverse(const Dims& order) {
  Dims result = order;
  for (int axis = 0; axis < order.size(); ++axis) result[static_cast<int>(order[axis])] = axis;
  return result;
}

/// On CUDA the rounding is left to the device, which is far quicker at it.
bool rounds_on_host(const LoadOptions& options) {
  return options.device.kind() != DeviceKind::cuda;
}

// Cast, packed and laid out on the host, a tensor is one upload, and the device compiles no kernel.
Parts read(const Target& target, const Loader& loader, const LoadOptions& options) {
  const Shape& shape = target.tensor.shape();
  if (target.form == Target::Form::as_stored) {
    return loader.read_parts(target.name, shape, target.tensor.dtype());
  }
  // A weight is rounded once, from the values that are stored.
  const bool quantizes = target.form == Target::Form::quantized;
  const DType dtype = quantizes ? loader.float_dtype(target.name, shape) : target.tensor.dtype();
  const Tensor values =
      loader.read(target.name, shape, dtype).permute(memory_order(target)).contiguous();
  if (quantizes && options.dtype == int8) return {{quantize_per_channel(values)}};
  if (quantizes && options.quantize && rounds_on_host(options)) {
    return {{quantize_weight(values, *options.quantize)}};
  }
  return {{values}};
}

/// `Tensor::to` would copy it on the host first.
Tensor upload(const Tensor& host, Device device) {
  if (device == host.device() || host.numel() == 0) return host.to(device);
  const SharedView memory = lend(host.contiguous());
  const auto size = static_cast<std::size_t>(bytes_of(host, host.dtype()));
  return from_bytes({static_cast<const std::byte*>(memory.data), size}, host.shape(), host.dtype(),
                    device);
}

void place(nn::Module& module, const Target& target, Parts parts, const LoadOptions& options) {
  for (nn::WeightPart& part : parts) {
    part.data() = upload(part.data(), options.device);
    if (part.columns) part.columns = upload(*part.columns, options.device);
  }
  nn::WeightPart& first = parts.front();
  if (target.form == Target::Form::as_made) {
    return target.tensor.set_data(first.data().permute(inverse(memory_order(target))).detach());
  }
  if (options.quantize && !rounds_on_host(options)) {
    first.matrix = quantize_weight(first.data(), *options.quantize);
  }
  if (target.projection) return target.projection->set_parts(parts);
  if (first.columns) {
    fail<UnsupportedError>("{} has its columns reordered, which an embedding cannot", target.name);
  }
  module.replace_module(target.name.substr(0, target.name.rfind('.')),
                        nn::QuantizedEmbedding(std::get<QuantizedWeight>(first.matrix)));
}

std::int64_t total_bytes(const std::vector<Target>& targets) {
  std::int64_t total = 0;
  for (const Target& target : targets) total += target.bytes;
  return total;
}

/// What the targets take of the device now, and give back as they are replaced.
std::int64_t bytes_held(const std::vector<Target>& targets, Device device) {
  std::int64_t total = 0;
  for (const Target& target : targets) {
    const Tensor& tensor = target.tensor;
    const bool is_placeholder = std::ranges::count(tensor.strides(), 0) > 0;
    if (tensor.device() == device && !is_placeholder) total += bytes_of(tensor, tensor.dtype());
  }
  return total;
}

void fill_targets(nn::Module& module, const std::vector<Target>& targets, const Loader& loader,
                  const LoadOptions& options) {
  std::vector<std::int64_t> host_bytes;
  host_bytes.reserve(targets.size());
  for (const Target& target : targets) {
    const Shape& shape = target.tensor.shape();
    const std::int64_t stored = loader.stored_bytes(target.name, shape);
    const bool is_copied = stored != target.bytes || loader.is_packed(target.name, shape);
    host_bytes.push_back(stored + (is_copied ? target.bytes : 0));
  }
  const std::int64_t total = total_bytes(targets);
  std::int64_t done = 0;
  InterruptScope::poll();
  read_ahead(
      host_bytes, std::min(most_read_ahead, total / 4),
      [&](std::size_t at) { return read(targets[at], loader, options); },
      [&](std::size_t at, Parts parts) {
        place(module, targets[at], std::move(parts), options);
        done += targets[at].bytes;
        if (options.on_progress) options.on_progress(done, total);
        InterruptScope::poll();
      });
}

}  // namespace

void fill(nn::Module module, const Loader& loader, const LoadOptions& options) {
  const std::optional<WeightFormat> format = format_of(options);
  if (format && format != WeightFormat::q4_0 && format != WeightFormat::q8_0) {
    fail<ArgumentError>("load: quantize must be q4_0 or q8_0, but is {}", to_string(*format));
  }
  const std::vector<Target> targets = targets_of(module, loader, options);
  if (format && std::ranges::count(targets, Target::Form::quantized, &Target::form) == 0) {
    fail<ArgumentError>("{}: cannot be quantized, since no matrix has rows of whole groups of {}",
                        loader.model_name(), group_columns);
  }
  const std::int64_t total = total_bytes(targets);
  require_room(loader.model_name(), total - bytes_held(targets, options.device), options.device);
  fill_targets(module, targets, loader, options);
  if (total > 64 * mebibyte) release_cached_memory("cpu");
}

// Each block is converted on the host, so that neither side holds all the float weights.
void fill_in_fp8(nn::Module network, const Loader& loader, const LoadOptions& options) {
  if (options.quantize) {
    fail<ArgumentError>("load: expected either float8_e4m3 or quantize, but got both");
  }
  const Descendants blocks = blocks_of(network);
  if (blocks.empty()) {
    fail<ArgumentError>("load: expected a float dtype, since only transformers run in float8_e4m3");
  }
  const DType dtype = options.device.kind() == DeviceKind::cuda ? bfloat16 : float32;
  std::vector<Target> rest = targets_of(network, loader, {.device = "cpu"});
  const auto take_floats = [&](const std::string& prefix) {
    const auto taken = std::stable_partition(rest.begin(), rest.end(), [&](const Target& target) {
      return !target.name.starts_with(prefix);
    });
    std::vector<Target> targets(taken, rest.end());
    rest.erase(taken, rest.end());
    for (Target& target : targets) {
      target.form = Target::Form::as_made;
      target.bytes = bytes_of(target.tensor, prefix.empty() || !target.projection ? dtype : uint8);
    }
    return targets;
  };
  std::vector<std::pair<nn::Module, std::vector<Target>>> groups;
  for (const auto& [path, block] : blocks) groups.emplace_back(*block, take_floats(path + "."));
  groups.emplace_back(network, take_floats(""));

  std::int64_t total = 0;
  for (const auto& [module, targets] : groups) total += total_bytes(targets);
  require_room(loader.model_name(), total, options.device);
  std::int64_t done = 0;
  for (auto& [module, targets] : groups) {
    fill_targets(network, targets, loader, {.device = "cpu"});
    if (&module != &groups.back().first) module.to_fp8();
    module.to(dtype).to(options.device);
    done += total_bytes(targets);
    // These handles hold the float weights.
    targets.clear();
    if (options.on_progress) options.on_progress(done, total);
  }
}

void load_weights(const nn::Module& module, const Checkpoint& checkpoint, const NameTable& table,
                  Device device) {
  fill(module, Loader(checkpoint, table, module.state_dict()), {.device = device});
}

}  // namespace tenslet::models
