// One model's part of the Hugging Face cache:
//
//     models--OWNER--NAME/refs/REVISION              holds a commit
//                        /blobs/ETAG                 a file's contents
//                        /snapshots/COMMIT/FILE      a link to its blob
//                        /.no_exist/COMMIT/FILE      empty: the commit has no such file
//                        /trees/COMMIT.json          the commit's files, from huggingface_hub
//     .locks/models--OWNER--NAME/ETAG.lock
//
// Everything appears by rename, so a reader never sees part of a file, with or without the lock.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <tenslet/sha256.hpp>

namespace tenslet::hub {

/// "name" or "owner/name", by the hub's rules.
bool is_model_id(std::string_view text);
/// Forty hexadecimal digits.
bool is_commit(std::string_view text);
/// Sixty-four of them.
bool is_sha256(std::string_view text);
/// Letters, digits, '-', '_' and inner dots: safe as a file's name.
bool is_plain_name(std::string_view text);

/// A file under a name of its own, which is removed unless it is published. Throws FileError.
class PartialFile {
 public:
  explicit PartialFile(const std::filesystem::path& destination);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  std::int64_t size() const { return size_; }
  /// Of what it holds now.
  std::string sha256() const { return hash_.digits(); }

  void append(std::string_view bytes);
  void clear();
  void publish();

 private:
  std::filesystem::path destination_;
  std::filesystem::path path_;
  int descriptor_;
  std::int64_t size_ = 0;
  Sha256 hash_;
};

/// Commits, ETags, revisions and file names must have been checked by the caller.
class Cache {
 public:
  Cache(const std::filesystem::path& root, const std::string& model_id);

  std::optional<std::string> read_ref(const std::string& revision) const;
  std::optional<std::filesystem::path> find(const std::string& commit,
                                            const std::string& file) const;
  bool is_marked_absent(const std::string& commit, const std::string& file) const;
  /// Whether the cache holds the list of the commit's files.
  bool has_listing(const std::string& commit) const;
  bool is_listed(const std::string& commit, const std::string& file) const;

  // These two are only notes, so a cache that is read-only does without them.
  void write_ref(const std::string& revision, const std::string& commit) const;
  void mark_absent(const std::string& commit, const std::string& file) const;

  /// Adds a file to a snapshot. `download` fills its blob, unless one is there that has the size
  /// given, if any, or another process puts one there first.
  std::filesystem::path add(const std::string& commit, const std::string& file,
                            const std::string& etag, std::optional<std::int64_t> size,
                            const std::function<void(PartialFile&)>& download) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace tenslet::hub
