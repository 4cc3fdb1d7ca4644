#include "api/upload.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <optional>
#include <utility>

#include <tenslet/error.hpp>

#include "http/multipart.hpp"

namespace tenslet::server {
namespace {

constexpr std::int64_t sample_rate = models::LogMel::sample_rate;
/// A small file can hold days of sound.
constexpr std::int64_t most_hours = 4;
constexpr std::size_t longest_field = 4096;

void require_brief(double seconds) {
  if (seconds <= most_hours * 3600) return;
  Field(nullptr, "file").fail(fmt::format("is longer than {} hours", most_hours));
}

}  // namespace

Upload Upload::read(const HttpRequest& request) {
  Json fields = Json::object();
  std::optional<std::string_view> file;
  for (const auto& [name, content] : read_form(request)) {
    const Field part(nullptr, std::string(clipped(name)));
    const bool is_list = name.ends_with("[]");
    if (name == "file" ? file.has_value() : !is_list && fields.contains(name)) {
      part.fail("may come only once");
    }
    if (name == "file") {
      file = content;
    } else if (content.size() > longest_field) {
      part.reject(fmt::format("at most {} bytes", longest_field));
    } else if (is_list) {
      fields[std::string(name)].push_back(content);
    } else if (!content.empty()) {
      fields[std::string(name)] = content;
    }
  }
  if (!file) Field(nullptr, "file").fail("is required", "missing_required_parameter");
  return {Field(std::move(fields), ""), *file};
}

UploadedAudio::UploadedAudio(std::string_view bytes, const AudioOpener& open)
    : file_(::memfd_create("upload", MFD_CLOEXEC), "hold an upload"),
      path_(fmt::format("/proc/self/fd/{}", file_.get())) {
  if (::write(file_.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
    fail_to("hold an upload");
  }
  try {
    reader_ = open(path_, sample_rate);
  } catch (const FileError& error) {
    reject(error.what());
  }
  require_brief(reader_->seconds().value_or(0));
}

std::vector<float> UploadedAudio::read(std::int64_t wanted_seconds) {
  std::vector<float> samples;
  try {
    while (!has_ended_ && std::ssize(samples) <= wanted_seconds * sample_rate) {
      const std::span<const float> piece = reader_->read();
      samples.insert(samples.end(), piece.begin(), piece.end());
      has_ended_ = piece.empty();
    }
  } catch (const FileError& error) {
    reject(error.what());
  }
  count_ += std::ssize(samples);
  require_brief(seconds());
  return samples;
}

double UploadedAudio::seconds() const { return static_cast<double>(count_) / sample_rate; }

void UploadedAudio::reject(const std::string& message) const {
  Field(nullptr, "file").fail("cannot be read: " + without_path(message));
}

std::string UploadedAudio::without_path(const std::string& message) const {
  return message.starts_with(path_ + ": ") ? message.substr(path_.size() + 2) : message;
}

}  // namespace tenslet::server
