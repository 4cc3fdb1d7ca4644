// libsndfile stops without a word at the length that it guesses for an MP3, and at the end of the
// first stream in an Ogg file. So MP3 goes straight to the libmpg123 that lies under it, and an Ogg
// file's streams are handed over one by one.
#include "audio_decoder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <mpg123.h>
#include <sndfile.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <vector>

namespace tenslet::cli {
namespace {

/// Of all channels together.
constexpr std::int64_t block_samples = 1 << 16;

/// A file of more bytes than this is not merely a header.
constexpr std::uintmax_t longest_header = 1 << 14;
/// Its length has 32 bits, and libsndfile would stop there without a word.
constexpr std::uintmax_t longest_wav = (std::uintmax_t{1} << 32) + 8;

/// libsndfile tries libmpg123 on whatever may be an MP3, and offers no way to keep it from
/// printing.
class MutedErrors {
 public:
  MutedErrors() {
    if (saved_ < 0) return;
    const int nowhere = ::open("/dev/null", O_WRONLY);
    if (nowhere < 0) return;
    dup2(nowhere, STDERR_FILENO);
    close(nowhere);
  }
  MutedErrors(const MutedErrors&) = delete;
  MutedErrors& operator=(const MutedErrors&) = delete;
  ~MutedErrors() {
    if (saved_ < 0) return;
    dup2(saved_, STDERR_FILENO);
    close(saved_);
  }

 private:
  int saved_ = dup(STDERR_FILENO);
};

class Sndfile : public AudioDecoder {
 public:
  /// `open` is one of the sf_open functions, with all but the format given.
  template <class Open>
  explicit Sndfile(const Open& open) : file_(open(&format_), &sf_close) {
    if (!file_) {
      // Whatever is named .mp3 and cannot be parsed is reported as no regular file.
      const std::string reason = sf_strerror(nullptr);
      const bool is_unknown = sf_error(nullptr) == SF_ERR_UNRECOGNISED_FORMAT ||
                              reason.starts_with("File does not exist");
      throw DecodingError(is_unknown ? "it is not WAV, FLAC, Ogg, MP3 or another known format"
                                     : reason);
    }
    if (format_.frames < SF_COUNT_MAX) seconds = seconds_of(format_.frames);
  }

  int container() const { return format_.format & SF_FORMAT_TYPEMASK; }

  Block read() override {
    const sf_count_t count =
        sf_readf_float(file_.get(), samples_.data(), block_samples / format_.channels);
    frames_read_ += count;
    if (sf_error(file_.get()) != SF_ERR_NO_ERROR) {
      throw DecodingError(fmt::format("it is damaged near {:.1f} seconds: {}",
                                      seconds_of(frames_read_), sf_strerror(file_.get())));
    }
    if (count == 0 && seconds && frames_read_ < format_.frames) {
      throw DecodingError(fmt::format("it is damaged or cut short, with {:.1f} of {:.1f} seconds",
                                      seconds_of(frames_read_), *seconds));
    }
    return {std::span(samples_).first(count * format_.channels), format_.samplerate,
            format_.channels};
  }

 private:
  double seconds_of(sf_count_t frames) const {
    return static_cast<double>(frames) / format_.samplerate;
  }

  SF_INFO format_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file_;
  std::vector<float> samples_ = std::vector<float>(block_samples);
  sf_count_t frames_read_ = 0;
};

class Mp3 : public AudioDecoder {
 public:
  explicit Mp3(const std::string& path) {
    mpg123_init();
    handle_.reset(mpg123_new(nullptr, nullptr));
    if (!handle_) throw std::bad_alloc();
    mpg123_param(handle_.get(), MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_FORCE_FLOAT, 0);
    if (mpg123_open(handle_.get(), path.c_str()) != MPG123_OK) fail();
  }

  Block read() override {
    while (true) {
      unsigned char* bytes = nullptr;
      std::size_t size = 0;
      const int status = mpg123_decode_frame(handle_.get(), nullptr, &bytes, &size);
      if (status == MPG123_DONE) return {};
      if (status == MPG123_NEW_FORMAT) {
        mpg123_getformat(handle_.get(), &rate_, &channels_, nullptr);
      } else if (status != MPG123_OK && !has_lost_step_) {
        // What is no frame is harmless, if no frame comes after it.
        has_lost_step_ = true;
        mpg123_param(handle_.get(), MPG123_RESYNC_LIMIT, -1, 0);
      } else if (status != MPG123_OK || has_lost_step_) {
        fail();
      } else if (size > 0) {
        const std::span samples(reinterpret_cast<const float*>(bytes), size / sizeof(float));
        seconds_read_ +=
            static_cast<double>(samples.size()) / static_cast<double>(channels_ * rate_);
        return {samples, static_cast<int>(rate_), channels_};
      }
    }
  }

 private:
  [[noreturn]] void fail() const {
    throw DecodingError(fmt::format("it is damaged near {:.1f} seconds", seconds_read_));
  }

  std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)> handle_{nullptr, &mpg123_delete};
  long rate_ = 0;
  int channels_ = 1;
  double seconds_read_ = 0;
  bool has_lost_step_ = false;
};

class OggChain : public AudioDecoder {
 public:
  explicit OggChain(const std::string& path)
      : file_(path, std::ios::binary),
        size_(static_cast<sf_count_t>(std::filesystem::file_size(path))) {}

  Block read() override {
    while (true) {
      const Block block = stream_ ? stream_->read() : Block();
      if (!block.interleaved.empty() || end_ == size_) return block;
      stream_.reset();
      start_ = end_;
      end_ = next_stream();
      position_ = 0;
      stream_.emplace(
          [&](SF_INFO* format) { return sf_open_virtual(&callbacks_, SFM_READ, format, this); });
    }
  }

 private:
  sf_count_t read_at(sf_count_t offset, void* bytes, sf_count_t count) {
    file_.clear();
    return file_.seekg(offset).read(static_cast<char*>(bytes), count).gcount();
  }

  /// Walks the pages of RFC 3533 to one that begins a stream, after one that did not.
  sf_count_t next_stream() {
    constexpr int header_bytes = 27;
    constexpr std::string_view start_of_page = "OggS";
    std::array<unsigned char, header_bytes + 255> page{};
    bool has_body = false;
    for (sf_count_t at = start_; read_at(at, page.data(), page.size()) >= header_bytes;) {
      // A mark may lie across the end of what was read.
      const auto mark =
          std::search(page.begin(), page.end(), start_of_page.begin(), start_of_page.end());
      if (mark != page.begin()) {
        at += std::min(mark, page.end() - start_of_page.size()) - page.begin();
        continue;
      }
      const bool begins = (page[5] & 2) != 0;
      if (begins && has_body) return at;
      has_body = !begins;
      const auto lengths = std::span(page).subspan(header_bytes, page[header_bytes - 1]);
      at += std::accumulate(lengths.begin(), lengths.end(), header_bytes + std::ssize(lengths));
    }
    return size_;
  }

  static OggChain& from(void* self) { return *static_cast<OggChain*>(self); }
  static sf_count_t length(void* self) { return from(self).end_ - from(self).start_; }
  static sf_count_t tell(void* self) { return from(self).position_; }

  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    if (whence != SEEK_SET) offset += whence == SEEK_CUR ? tell(self) : length(self);
    return from(self).position_ = std::clamp<sf_count_t>(offset, 0, length(self));
  }

  static sf_count_t take(void* bytes, sf_count_t count, void* self) {
    OggChain& chain = from(self);
    count =
        chain.read_at(chain.start_ + tell(self), bytes, std::min(count, length(self) - tell(self)));
    chain.position_ += count;
    return count;
  }

  std::ifstream file_;
  sf_count_t size_;
  /// The bytes of the current stream, and the place among them.
  sf_count_t start_ = 0;
  sf_count_t end_ = 0;
  sf_count_t position_ = 0;
  SF_VIRTUAL_IO callbacks_{&length, &seek, &take, nullptr, &tell};
  std::optional<Sndfile> stream_;
};

}  // namespace

std::unique_ptr<AudioDecoder> AudioDecoder::open(const std::string& path) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) throw DecodingError(error.message());
  if (bytes == 0) throw DecodingError("it is empty");
  auto whole = std::make_unique<Sndfile>([&](SF_INFO* format) {
    const MutedErrors muted;
    return sf_open(path.c_str(), SFM_READ, format);
  });
  const bool is_wav = whole->container() == SF_FORMAT_WAV || whole->container() == SF_FORMAT_WAVEX;
  if (is_wav && bytes > longest_wav) {
    throw DecodingError("it is past WAV's limit of 4 GiB: save it as FLAC or RF64");
  }
  std::unique_ptr<AudioDecoder> decoder;
  if (whole->container() == SF_FORMAT_MPEG) decoder = std::make_unique<Mp3>(path);
  if (whole->container() == SF_FORMAT_OGG) decoder = std::make_unique<OggChain>(path);
  // A recorder writes the length last, so one that was interrupted leaves a zero there.
  if (!decoder && whole->seconds == 0.0 && bytes > longest_header) {
    throw DecodingError(
        fmt::format("it has {} bytes, but its header gives a length of zero, as when a recording "
                    "is interrupted",
                    bytes));
  }
  if (!decoder) return whole;
  decoder->seconds = whole->seconds;
  return decoder;
}

}  // namespace tenslet::cli
