// A file is asked for at ENDPOINT/ID/resolve/REVISION/FILE. The reply to a HEAD there gives the
// commit, the ETag that names the file's blob, and its size.
#include <algorithm>
#include <set>
#include <utility>

#include <tenslet/hub.hpp>

#include "cache.hpp"
#include "fail.hpp"
#include "http.hpp"
#include "retry.hpp"

namespace tenslet::hub {
namespace {

constexpr std::string_view modules_file = "modules.json";

namespace fs = std::filesystem;
using models::fail;

constexpr int max_redirects = 10;

/// Repeats a request along its redirects. It may stop early by clearing a reply's `redirect`.
template <class Request>
Response follow_redirects(std::string url, const Request& request) {
  for (int hops = 0; hops <= max_redirects; ++hops) {
    Response response = request(url);
    if (response.redirect.empty()) return response;
    url = response.redirect;
  }
  fail<HubError>("the hub redirected more than {} times", max_redirects);
}

std::string unquote_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

struct RemoteFile {
  std::string etag;
  std::optional<std::int64_t> size;
  /// The hub states it for large files. A file store's own ETag may look like one, but need not be.
  bool etag_is_sha256 = false;
};

/// One commit of a model on the hub. The first reply settles which.
class Repository {
 public:
  Repository(std::string id, const Options& options, const Cache& cache)
      : id_(std::move(id)), options_(options), cache_(cache), http_(options) {
    if (is_commit(options.revision)) commit_ = options.revision;
  }

  std::optional<fs::path> find(const std::string& file) {
    if (auto path = cached(file)) return path;
    if (!commit_.empty() && cache_.is_marked_absent(commit_, file)) return {};
    const std::optional<RemoteFile> remote = ask_about(file);
    answered_.insert(file);
    if (!remote) return {};
    // The reply may have been the first to name the commit.
    if (auto path = cached(file)) return path;
    if (commit_.empty() || !is_plain_name(remote->etag)) {
      fail<HubError>("the reply for {} is not a hub's: it has no valid commit and ETag", file);
    }
    return cache_.add(commit_, file, remote->etag, remote->size, [&](PartialFile& partial) {
      download(file, remote->size, partial);
      if (remote->etag_is_sha256 && partial.sha256() != remote->etag) {
        fail<HubError>("{} arrived damaged: its SHA-256 is {}, but the hub states {}", file,
                       partial.sha256(), remote->etag);
      }
    });
  }

  /// Makes this the commit that is used without a network. Until all its files are in, an older
  /// one that is whole serves better.
  void remember() const {
    if (!commit_.empty() && commit_ != options_.revision)
      cache_.write_ref(options_.revision, commit_);
  }

  bool found_any() const { return !commit_.empty(); }
  /// How many files the hub has said something about.
  std::size_t answered() const { return answered_.size(); }

 private:
  [[noreturn]] void fail_with_status(const Response& response, const std::string& file) const {
    const std::string code = response.header("x-error-code");
    const long status = response.status;
    if (code == "RevisionNotFound") fail<HubError>("the hub has no such revision of it");
    if (code == "GatedRepo" || code == "RepoNotFound" || status == 401 || status == 403) {
      const std::string reason =
          code == "GatedRepo"
              ? "it is gated: accept its terms on the hub, and set HF_TOKEN"
              : fmt::format(
                    "the hub has no such model, or it needs a valid HF_TOKEN (HTTP {} for {})",
                    status, file);
      if (!http_.token_was_refused()) throw HubError(reason);
      fail<HubError>(
          "{}. The hub refused your token, which may have expired: log in again with "
          "`hf auth login`, or set a new HF_TOKEN",
          reason);
    }
    std::string message = fmt::format("the hub answered HTTP {} for {}", status, file);
    if (status != 408 && status != 429 && status < 500) throw HubError(message);
    const std::chrono::seconds delay = response.retry_after();
    if (delay.count() > 0) message += fmt::format(", and asks for a wait of {} s", delay.count());
    TransientError error(message);
    error.server_is_busy = true;
    error.retry_after = delay;
    throw error;
  }

  std::optional<fs::path> cached(const std::string& file) const {
    return commit_.empty() ? std::nullopt : cache_.find(commit_, file);
  }

  std::string url_of(const std::string& file) const {
    const std::string& endpoint = options_.endpoint;
    return fmt::format(
        "{}/{}/resolve/{}/{}", endpoint.substr(0, endpoint.find_last_not_of('/') + 1), id_,
        escape(commit_.empty() ? options_.revision : commit_, false), escape(file, true));
  }

  std::optional<RemoteFile> ask_about(const std::string& file) {
    RemoteFile remote;
    const Response last = follow_redirects(url_of(file), [&](const std::string& url) {
      Response response = http_.head(url);
      note_commit(response.header("x-repo-commit"));
      // A redirect describes the file in headers of the hub's own. Its plain ones describe itself.
      const bool is_file = response.status == 200;
      if (remote.etag.empty()) {
        remote.etag = unquote_etag(response.header("x-linked-etag"));
        remote.etag_is_sha256 = is_sha256(remote.etag);
      }
      if (remote.etag.empty() && is_file) remote.etag = unquote_etag(response.header("etag"));
      if (!remote.size) remote.size = response.size_header("x-linked-size");
      if (!remote.size && is_file) remote.size = response.size_header("content-length");
      if (cached(file) || (!remote.etag.empty() && remote.size)) response.redirect.clear();
      return response;
    });

    const std::string code = last.header("x-error-code");
    if (last.status == 404 && remote.etag.empty() && (code.empty() || code == "EntryNotFound")) {
      // A bare 404 may be a mirror's, which says nothing lasting about the commit. But the
      // cache cannot be used offline without some word on the modules.
      if ((!code.empty() || file == modules_file) && !commit_.empty())
        cache_.mark_absent(commit_, file);
      return {};
    }
    if (last.status >= 400) fail_with_status(last, file);
    return remote;
  }

  void note_commit(const std::string& commit) {
    if (commit_.empty() && is_commit(commit)) commit_ = commit;
  }

  /// `size` is unset if the reply to HEAD left it out.
  void download(const std::string& file, std::optional<std::int64_t> size, PartialFile& partial) {
    report(file, 0, size);
    Backoff backoff(options_);
    for (std::int64_t furthest = 0; partial.size() != size;) {
      try {
        download_rest(file, size, partial);
      } catch (const TransientError& error) {
        if (partial.size() > furthest) backoff.reset();
        furthest = std::max(furthest, partial.size());
        if (!backoff.wait(error)) throw HubError(error.what());
      }
    }
  }

  /// Sets `size` if it was unknown and the reply settles it.
  void download_rest(const std::string& file, std::optional<std::int64_t>& size,
                     PartialFile& partial) {
    const std::int64_t offset = partial.size();
    bool started = false;
    const auto sink = [&](const Response& response, std::string_view bytes) {
      if (!std::exchange(started, true)) {
        // A server may ignore the range, and send everything.
        if (response.status == 200) {
          partial.clear();
          if (!size) size = response.size_header("content-length");
        } else if (!response.header("content-range")
                        .starts_with(fmt::format("bytes {}-", offset))) {
          fail<HubError>("the hub sent the wrong part of {}", file);
        }
      }
      if (size && partial.size() + std::ssize(bytes) > *size) {
        fail<HubError>("the hub sent more of {} than the {} bytes that it announced", file, *size);
      }
      partial.append(bytes);
      report(file, partial.size(), size);
    };
    const Response last = follow_redirects(
        url_of(file), [&](const std::string& url) { return http_.get(url, offset, sink); });
    const bool nothing_left = !size && offset > 0 && last.status == 416;
    if (last.status != 200 && last.status != 206 && !nothing_left) fail_with_status(last, file);
    if (size && partial.size() < *size) {
      fail<TransientError>("the download of {} ended at {} of {} bytes", file, partial.size(),
                           *size);
    }
    // A reply that ends by hanging up may have been cut, unless asking for more brings no more.
    if (!size && (partial.size() == offset || last.header("transfer-encoding") == "chunked")) {
      size = partial.size();
      report(file, *size, size);
    }
    if (!size && partial.size() < offset) {
      fail<TransientError>("the download of {} ended early", file);
    }
  }

  void report(const std::string& file, std::int64_t bytes, std::optional<std::int64_t> size) const {
    if (options_.on_progress) options_.on_progress({file, bytes, size.value_or(0)});
  }

  std::string id_;
  const Options& options_;
  const Cache& cache_;
  HttpClient http_;
  /// Empty until it is known.
  std::string commit_;
  std::set<std::string> answered_;
};

using Reader = std::function<void(const models::Checkpoint&)>;

void read_online(const std::string& id, Repository& repository, const Reader& read) {
  try {
    read({id, [&](const std::string& file) { return repository.find(file); }});
  } catch (const HubError&) {
    throw;
  } catch (const FileError&) {
    if (!repository.found_any()) fail<HubError>("the hub has no such model");
    throw;
  }
  repository.remember();
}

/// `reason` says why the hub is not being used.
void read_cached(const std::string& id, const Options& options, const Cache& cache,
                 const std::string& reason, const Reader& read) {
  const std::optional<std::string> commit =
      is_commit(options.revision) ? options.revision : cache.read_ref(options.revision);
  if (!commit) {
    fail<HubError>("{}: is not a folder, nor in the cache at {}, and {}", id,
                   options.cache.string(), reason);
  }
  const auto find = [&](const std::string& file) {
    std::optional<fs::path> path = cache.find(*commit, file);
    // To go on without a file that the model is known to have could change its results.
    if (!path && cache.is_listed(*commit, file)) fail<FileError>("{}: {} is missing", id, file);
    // Without this one, a sentence model would pass for a plain BERT. A tool that only wanted the
    // encoder caches the rest and leaves no trace of it.
    if (!path && file == modules_file && !cache.is_marked_absent(*commit, file) &&
        !cache.has_listing(*commit)) {
      fail<FileError>(
          "{}: the cache does not say whether it has {}. Load it once online, or name its "
          "snapshot's folder",
          id, file);
    }
    return path;
  };
  try {
    read({id, find});
  } catch (const FileError& error) {
    fail<HubError>("{}\nThat is the copy cached in {}, used because {}", error.what(),
                   options.cache.string(), reason);
  }
}

bool is_revision(const std::string& revision) {
  const fs::path path(revision);
  return !revision.empty() && std::all_of(path.begin(), path.end(), [](const fs::path& part) {
    return is_plain_name(part.string());
  });
}

void read_repository(const std::string& id, const Options& options, const Reader& read) {
  if (options.cache.empty()) fail<ArgumentError>("hub: the options name no cache folder");
  if (!is_revision(options.revision)) {
    fail<ArgumentError>("hub: '{}' is not a branch, a tag or a commit", options.revision);
  }
  const Cache cache(options.cache, id);
  if (options.offline) return read_cached(id, options, cache, "HF_HUB_OFFLINE is set", read);

  std::optional<Repository> repository;
  Backoff backoff(options);
  for (std::size_t answered = 0;;) {
    try {
      if (!repository) repository.emplace(id, options, cache);
      return read_online(id, *repository, read);
    } catch (const HubError& error) {
      // A copy that is at hand is better than a wait.
      try {
        read_cached(id, options, cache, error.what(), read);
      } catch (const HubError&) {
        const auto* transient = dynamic_cast<const TransientError*>(&error);
        if (transient == nullptr) throw;
        if (repository->answered() > answered) backoff.reset();
        answered = repository->answered();
        if (backoff.wait(*transient)) continue;
        throw;
      }
      if (options.on_fallback) options.on_fallback(error.what());
      return;
    }
  }
}

/// Splits "owner/name/FILE.gguf" into the model's id and the file, which may be in a subfolder. Any
/// other text is all id.
std::pair<std::string, std::string> split_gguf_id(const std::string& text) {
  const std::size_t slash = text.find('/', text.find('/') + 1);
  if (slash == std::string::npos || !text.ends_with(".gguf")) return {text, ""};
  return {text.substr(0, slash), text.substr(slash + 1)};
}

void read_source(const std::string& folder_or_id, const Options& options, const Reader& read) {
  const auto [id, file] = split_gguf_id(folder_or_id);
  std::error_code ignored;
  // A mistyped path is not sent to the hub: it has no owner and name, or its folder is here.
  const bool is_local_file =
      folder_or_id.ends_with(".gguf") &&
      (file.empty() || fs::exists(fs::path(folder_or_id).parent_path(), ignored));
  if (fs::exists(folder_or_id, ignored) || !is_model_id(id) || is_local_file) {
    return read(models::Checkpoint(fs::path(folder_or_id)));
  }
  read_repository(id, options, [&, &file = file](const models::Checkpoint& repository) {
    read(file.empty() ? repository : repository.gguf_file(file));
  });
}

/// By custom, a repository of GGUF files is named as in "owner/name-GGUF".
bool is_named_for_gguf_files(const std::string& folder_or_id) {
  std::error_code ignored;
  if (folder_or_id.ends_with(".gguf") || fs::is_regular_file(folder_or_id, ignored)) return false;
  const std::string name = fs::path(folder_or_id).filename();
  return name.find("-GGUF") != std::string::npos || name.find("-gguf") != std::string::npos;
}

}  // namespace

void with_checkpoint(const std::string& folder_or_id, const Options& options, const Reader& read) {
  try {
    read_source(folder_or_id, options, read);
  } catch (const HubError&) {
    throw;
  } catch (const FileError& error) {
    if (!is_named_for_gguf_files(folder_or_id)) throw;
    fail<FileError>("{}. To open a GGUF file, name the file itself: {}/FILE.gguf", error.what(),
                    folder_or_id.substr(0, folder_or_id.find(':')));
  }
}

}  // namespace tenslet::hub
