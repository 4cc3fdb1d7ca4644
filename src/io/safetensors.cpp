#include <algorithm>
#include <memory>
#include <mutex>
#include <new>
#include <set>

#include <tenslet/interop.hpp>
#include <tenslet/io.hpp>

#include "base/check.hpp"
#include "base/shape.hpp"
#include "graph/trace.hpp"
#include "io/file.hpp"
#include "io/header.hpp"
#include "io/json_members.hpp"
#include "runtime/context.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

namespace fs = std::filesystem;

/// Host memory that the tensors of a file pass through in turn.
class Staging {
 public:
  std::span<std::byte> room_for(std::int64_t bytes) {
    if (bytes > capacity_) {
      memory_.reset();
      capacity_ = 0;
      memory_.reset(new (std::nothrow) std::byte[bytes]);
      require<OutOfMemoryError>(memory_ != nullptr, "the host has no room for a tensor of {} bytes",
                                bytes);
      capacity_ = bytes;
    }
    return {memory_.get(), static_cast<std::size_t>(bytes)};
  }

 private:
  std::unique_ptr<std::byte[]> memory_;
  std::int64_t capacity_ = 0;
};

/// A shard's header, less any stale copies of tensors that the index places in other shards.
io::StoredHeader read_shard_header(const io::InputFile& file, const std::string& shard,
                                   const io::Index& index) {
  io::StoredHeader header = io::read_header(file);
  std::erase_if(header.entries, [&](const io::Entry& entry) {
    const auto listed = index.shards.find(entry.name);
    return listed != index.shards.end() && listed->second != shard;
  });
  return header;
}

std::vector<io::Entry> lay_out(const TensorInfos& tensors) {
  std::vector<io::Entry> entries;
  for (const auto& [name, info] : tensors) {
    check_shape("save", info.shape);
    entries.push_back({name, info.dtype, info.shape});
    require(!__builtin_mul_overflow(element_count(info.shape), size_of(info.dtype),
                                    &entries.back().bytes),
            "save: the size of tensor '{}' overflows", name);
  }
  // With the widest elements first, every tensor is aligned though the format allows no gaps.
  std::ranges::stable_sort(entries, std::greater(),
                           [](const io::Entry& entry) { return size_of(entry.dtype); });
  std::int64_t end = 0;
  for (io::Entry& entry : entries) {
    entry.offset = end;
    require(!__builtin_add_overflow(end, entry.bytes, &end), "save: the file's size overflows");
  }
  return entries;
}

}  // namespace

struct SafetensorsReader::State {
  struct Shard {
    fs::path path;
    std::int64_t size;
  };

  struct Place {
    std::size_t shard;
    std::int64_t offset;
    std::int64_t bytes;
  };

  explicit State(const fs::path& path)
      : name(path.string()), file(std::make_unique<io::InputFile>(path)) {
    if (io::is_index(*file)) {
      add_shards(io::read_index(*file), path.parent_path());
    } else {
      add_open_file(path, io::read_header(*file));
    }
  }

  void add_open_file(const fs::path& path, const io::StoredHeader& header) {
    open_shard = shards.size();
    shards.push_back({path, file->size()});
    for (const io::Entry& entry : header.entries) {
      require<FileError>(tensors.emplace(entry.name, TensorInfo{entry.dtype, entry.shape}).second,
                         "{}: two shards hold tensor '{:.200}', and it does not say which is meant",
                         name, entry.name);
      places.emplace(entry.name, Place{open_shard, header.data_offset + entry.offset, entry.bytes});
    }
  }

  void add_shards(const io::Index& index, const fs::path& folder) {
    std::set<std::string> listed;
    for (const auto& [tensor, shard] : index.shards) listed.insert(shard);
    for (const std::string& shard : listed) {
      std::error_code error;
      require<FileError>(fs::exists(folder / shard, error) || error, "{}: its shard {} is missing",
                         name, shard);
      file = std::make_unique<io::InputFile>(folder / shard);
      add_open_file(folder / shard, read_shard_header(*file, shard, index));
      require<FileError>(std::ssize(tensors) <= io::max_members,
                         "{}: its shards hold more than the limit of {} tensors", name,
                         io::max_members);
    }
    for (const auto& [tensor, shard] : index.shards) {
      require<FileError>(tensors.contains(tensor),
                         "{}: its shard {} does not hold tensor '{:.200}'", name, shard, tensor);
    }
  }

  /// One shard is kept open at a time, since there may be more than a process can keep open.
  std::shared_ptr<const io::InputFile> open(std::size_t shard) {
    const std::lock_guard lock(file_mutex);
    if (shard != open_shard) {
      auto opened = std::make_unique<io::InputFile>(shards[shard].path);
      require<FileError>(opened->size() == shards[shard].size,
                         "{}: was changed while it was being read", opened->name());
      file = std::move(opened);
      open_shard = shard;
    }
    return file;
  }

  void read(const Place& place, DType dtype, std::span<std::byte> bytes) {
    open(place.shard)->read(place.offset, bytes);
    if (dtype != bool_) return;
    // Kernels take a bool to be 0 or 1.
    for (std::byte& value : bytes) value = std::min(value, std::byte{1});
  }

  std::string name;
  std::mutex file_mutex;
  std::shared_ptr<const io::InputFile> file;
  std::size_t open_shard = 0;
  std::vector<Shard> shards;
  TensorInfos tensors;
  std::map<std::string, Place> places;
  std::mutex staging_mutex;
  Staging staging;
};

SafetensorsReader::SafetensorsReader(const fs::path& path)
    : state_(std::make_shared<State>(path)) {}

const TensorInfos& SafetensorsReader::tensors() const { return state_->tensors; }

Tensor SafetensorsReader::read(const std::string& name, Device device) {
  const auto found = state_->places.find(name);
  require<FileError>(found != state_->places.end(), "{}: holds no tensor '{:.200}'", state_->name,
                     name);
  const State::Place& place = found->second;
  const TensorInfo& info = state_->tensors.at(name);
  if (device.kind() == DeviceKind::cpu && graph::Trace::current() == nullptr) {
    // The host's own memory needs no staging, so threads that read do not wait for one another.
    Tensor result = empty(info.shape, info.dtype, device);
    if (place.bytes == 0) return result;
    const SharedView memory = lend(result);
    state_->read(place, info.dtype,
                 {static_cast<std::byte*>(memory.data), static_cast<std::size_t>(place.bytes)});
    ++runtime::Context::of(device).counters().uploads;
    return result;
  }
  const std::lock_guard lock(state_->staging_mutex);
  const std::span<std::byte> bytes = state_->staging.room_for(place.bytes);
  state_->read(place, info.dtype, bytes);
  return from_bytes(bytes, info.shape, info.dtype, device);
}

struct FileTransaction::State {
  /// Only those that were written whole.
  std::vector<std::unique_ptr<io::ReplacementFile>> files;
};

FileTransaction::FileTransaction() : state_(std::make_shared<State>()) {}

void FileTransaction::write(const fs::path& path, std::string_view bytes) {
  auto file = std::make_unique<io::ReplacementFile>(path);
  file->write(std::as_bytes(std::span(bytes)));
  state_->files.push_back(std::move(file));
}

void FileTransaction::save(const fs::path& path, const TensorInfos& tensors, const MakeTensor& make,
                           const Metadata& metadata) {
  const io::Header header{lay_out(tensors), metadata};
  const std::string preamble = io::encode_header(header);
  Staging staging;

  auto file = std::make_unique<io::ReplacementFile>(path);
  file->write(std::as_bytes(std::span(preamble)));
  for (const io::Entry& entry : header.entries) {
    const std::span<std::byte> bytes = staging.room_for(entry.bytes);
    const Tensor tensor = make(entry.name);
    require(tensor.dtype() == entry.dtype && tensor.shape() == entry.shape,
            "save: tensor '{}' was to be {} {}, but is {} {}", entry.name, entry.dtype, entry.shape,
            tensor.dtype(), tensor.shape());
    tensor.read(bytes);
    file->write(bytes);
  }
  state_->files.push_back(std::move(file));
}

void FileTransaction::commit() {
  const auto files = std::move(state_->files);
  state_->files.clear();
  for (const auto& file : files) file->sync();
  for (const auto& file : files) file->commit();
}

NamedTensors load(const fs::path& path, Device device) {
  SafetensorsReader reader(path);
  NamedTensors tensors;
  for (const auto& [name, info] : reader.tensors())
    tensors.emplace(name, reader.read(name, device));
  return tensors;
}

Metadata load_metadata(const fs::path& path) {
  const io::InputFile file(path);
  return io::is_index(file) ? io::read_index(file).metadata : io::read_header(file).metadata;
}

void save(const fs::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  TensorInfos infos;
  for (const auto& [name, tensor] : tensors) {
    require(tensor.defined(), "save: tensor '{}' is not defined", name);
    infos.emplace(name, TensorInfo{tensor.dtype(), tensor.shape()});
  }
  const auto find = [&](const std::string& name) { return tensors.at(name); };
  FileTransaction transaction;
  transaction.save(path, infos, find, metadata);
  transaction.commit();
}

}  // namespace tenslet
