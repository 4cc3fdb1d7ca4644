// The JSON of safetensors. A file is a little-endian 64-bit length, a header of that many bytes,
// and the tensors' data, back to back. An index is a JSON file that maps tensors to such files.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <tenslet/io.hpp>

#include "io/file.hpp"

namespace tenslet::io {

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  /// From the start of the data.
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

struct Header {
  /// In the order of their data.
  std::vector<Entry> entries;
  Metadata metadata;
};

struct StoredHeader : Header {
  /// Where the data starts in the file.
  std::int64_t data_offset = 0;
};

struct Index {
  /// For each tensor, the shard that holds it: a path that stays below the index's folder.
  std::map<std::string, std::string> shards;
  Metadata metadata;
};

/// Whether the file starts as JSON text does, which no safetensors file can.
bool is_index(const InputFile& file);

Index read_index(const InputFile& file);

/// Checks all that can be checked: the entries cover the rest of the file exactly once.
StoredHeader read_header(const InputFile& file);

/// All that comes before the data. Throws ArgumentError if the format cannot hold the header.
std::string encode_header(const Header& header);

}  // namespace tenslet::io
