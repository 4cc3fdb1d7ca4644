#include <algorithm>
#include <memory>
#include <new>
#include <set>

#include <tenslet/io.hpp>

#include "base/check.hpp"
#include "io/file.hpp"
#include "io/header.hpp"
#include "io/json_members.hpp"

namespace tenslet {
namespace {

namespace fs = std::filesystem;

/// Host memory that the tensors of a file pass through in turn.
class Staging {
 public:
  explicit Staging(const std::vector<io::Entry>& entries) {
    std::int64_t largest = 0;
    for (const io::Entry& entry : entries) largest = std::max(largest, entry.bytes);
    memory_.reset(new (std::nothrow) std::byte[largest]);
    require<OutOfMemoryError>(memory_ != nullptr, "the host has no room for a tensor of {} bytes",
                              largest);
  }

  std::span<std::byte> room_for(const io::Entry& entry) const {
    return {memory_.get(), static_cast<std::size_t>(entry.bytes)};
  }

 private:
  std::unique_ptr<std::byte[]> memory_;
};

void upload(const io::InputFile& file, const io::StoredHeader& header, Device device,
            NamedTensors& tensors) {
  const Staging staging(header.entries);
  for (const io::Entry& entry : header.entries) {
    const std::span<std::byte> bytes = staging.room_for(entry);
    file.read(header.data_offset + entry.offset, bytes);
    if (entry.dtype == bool_) {
      // Kernels take a bool to be 0 or 1.
      for (std::byte& value : bytes) value = std::min(value, std::byte{1});
    }
    tensors.emplace(entry.name, from_bytes(bytes, entry.shape, entry.dtype, device));
  }
}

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

NamedTensors load_shards(const io::InputFile& index_file, const fs::path& folder, Device device) {
  const io::Index index = io::read_index(index_file);
  std::set<std::string> shards;
  for (const auto& [name, shard] : index.shards) shards.insert(shard);

  std::set<std::string> names;
  for (const std::string& shard : shards) {
    std::error_code error;
    require<FileError>(fs::exists(folder / shard, error) || error, "{}: its shard {} is missing",
                       index_file.name(), shard);
    const io::InputFile file(folder / shard);
    for (const io::Entry& entry : read_shard_header(file, shard, index).entries) {
      require<FileError>(names.insert(entry.name).second,
                         "{}: two shards hold tensor '{:.200}', and it does not say which is meant",
                         index_file.name(), entry.name);
    }
    require<FileError>(std::ssize(names) <= io::max_members,
                       "{}: its shards hold more than the limit of {} tensors", index_file.name(),
                       io::max_members);
  }
  for (const auto& [name, shard] : index.shards) {
    require<FileError>(names.contains(name), "{}: its shard {} does not hold tensor '{:.200}'",
                       index_file.name(), shard, name);
  }

  // Shards are opened again, one at a time, since there may be more than a process can keep open.
  NamedTensors tensors;
  for (const std::string& shard : shards) {
    const io::InputFile file(folder / shard);
    upload(file, read_shard_header(file, shard, index), device, tensors);
  }
  return tensors;
}

std::vector<io::Entry> lay_out(const NamedTensors& tensors) {
  std::vector<io::Entry> entries;
  for (const auto& [name, tensor] : tensors) {
    require(tensor.defined(), "save: tensor '{}' is not defined", name);
    entries.push_back({name, tensor.dtype(), tensor.shape()});
    require(!__builtin_mul_overflow(tensor.numel(), size_of(tensor.dtype()), &entries.back().bytes),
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

NamedTensors load(const fs::path& path, Device device) {
  const io::InputFile file(path);
  if (io::is_index(file)) return load_shards(file, path.parent_path(), device);
  NamedTensors tensors;
  upload(file, io::read_header(file), device, tensors);
  return tensors;
}

Metadata load_metadata(const fs::path& path) {
  const io::InputFile file(path);
  return io::is_index(file) ? io::read_index(file).metadata : io::read_header(file).metadata;
}

void save(const fs::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  const io::Header header{lay_out(tensors), metadata};
  const std::string preamble = io::encode_header(header);
  const Staging staging(header.entries);

  io::ReplacementFile file(path);
  file.write(std::as_bytes(std::span(preamble)));
  for (const io::Entry& entry : header.entries) {
    const std::span<std::byte> bytes = staging.room_for(entry);
    tensors.at(entry.name).read(bytes);
    file.write(bytes);
  }
  file.commit();
}

}  // namespace tenslet
