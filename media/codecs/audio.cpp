// Audio files and the sound of videos. Whatever can be decoded is given, and the rest is reported.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>
#include <utility>

#include <tenslet/error.hpp>

#include "codecs/decoders.hpp"
#include "codecs/demuxer.hpp"
#include "codecs/signal.hpp"

namespace tenslet::media {
namespace {

constexpr std::size_t piece_samples = 1 << 16;
constexpr double longest_credible_seconds = 365 * 24 * 3600;
/// Stated lengths and timestamps are off by an encoder's delay and padding, which is less.
constexpr double timing_slack = 0.25;
/// A longer jump in the timestamps is a new clock, and not a gap in the sound.
constexpr double longest_gap = 3600;

AVCodecID big_endian_twin(AVCodecID id) {
  for (const auto& [little, big] : {std::pair{AV_CODEC_ID_PCM_S16LE, AV_CODEC_ID_PCM_S16BE},
                                    {AV_CODEC_ID_PCM_S24LE, AV_CODEC_ID_PCM_S24BE},
                                    {AV_CODEC_ID_PCM_S32LE, AV_CODEC_ID_PCM_S32BE},
                                    {AV_CODEC_ID_PCM_F32LE, AV_CODEC_ID_PCM_F32BE},
                                    {AV_CODEC_ID_PCM_F64LE, AV_CODEC_ID_PCM_F64BE}}) {
    if (id == little) return big;
  }
  return id;
}

/// The decoded frames of one part of a file.
class Decoder {
 public:
  Decoder(const InputFile& file, const Part& part)
      : demuxer_(file, part), has_unknown_length_(part.has_unknown_length) {
    const AVStream& stream = demuxer_.stream();
    const AVCodecID id = stream.codecpar->codec_id;
    const AVCodec* decoder = avcodec_find_decoder(part.is_rifx ? big_endian_twin(id) : id);
    if (decoder == nullptr) {
      throw FileError(
          fmt::format("this FFmpeg has no decoder for its codec, {}", avcodec_get_name(id)));
    }
    codec_ = own(avcodec_alloc_context3(decoder));
    check(avcodec_parameters_to_context(codec_.get(), stream.codecpar));
    codec_->codec_id = decoder->id;
    codec_->pkt_timebase = stream.time_base;
    if (decoder->id == AV_CODEC_ID_FLAC) codec_->err_recognition = AV_EF_CRCCHECK | AV_EF_EXPLODE;
    check(avcodec_open2(codec_.get(), decoder, nullptr));
  }

  /// The next frame, which lasts until the next call, or null at the end.
  const AVFrame* next() {
    while (true) {
      const int status = avcodec_receive_frame(codec_.get(), frame_.get());
      if (status >= 0 && frame_->nb_samples == 0) continue;
      if (status >= 0) break;
      has_failed_ |= status != AVERROR(EAGAIN) && status != AVERROR_EOF;
      if (is_draining_) return nullptr;
      send(demuxer_.next());
    }
    is_damaged_ |= std::exchange(has_failed_, false);
    return frame_.get();
  }

  /// When a frame starts, in seconds from the start of the part. A video may start before its
  /// sound.
  std::optional<double> time_of(const AVFrame& frame) const {
    const std::int64_t start = demuxer_.format().start_time;
    if (frame.pts == AV_NOPTS_VALUE || start == AV_NOPTS_VALUE) return std::nullopt;
    return static_cast<double>(frame.pts) * av_q2d(demuxer_.stream().time_base) -
           static_cast<double>(start) / AV_TIME_BASE;
  }

  /// The length of the whole part, which may be a guess from its size.
  std::optional<double> estimated_seconds() const {
    return credible(demuxer_.format().duration, 1.0 / AV_TIME_BASE);
  }

  /// The length of the sound, if a header counts it.
  std::optional<double> stated_seconds() const {
    const AVFormatContext& format = demuxer_.format();
    // These two give a stream the length of the whole film.
    const std::string_view container = format.iformat->name;
    if (has_unknown_length_ || format.duration_estimation_method != AVFMT_DURATION_FROM_STREAM ||
        container == "asf" || container == "avi") {
      return std::nullopt;
    }
    return credible(demuxer_.stream().duration, av_q2d(demuxer_.stream().time_base));
  }

  /// Whether something has been skipped so far.
  bool is_damaged() const { return is_damaged_ || demuxer_.is_damaged(); }

  /// Whether the part, which has ended after `seconds`, should have gone on.
  bool is_cut_short(double seconds) const {
    const std::optional<double> stated = stated_seconds();
    if (stated && !is_damaged() && seconds < *stated - timing_slack) return true;
    // What follows an MP3's last frame, or all the samples that were stated, is tags or padding.
    const bool is_whole = stated && seconds > *stated - 0.01;
    const bool is_mp3 = codec_->codec_id == AV_CODEC_ID_MP3;
    const bool ends_badly = is_mp3 ? ends_in_frame_ : has_failed_ && !is_whole;
    return ends_badly || demuxer_.is_cut_short();
  }

 private:
  static std::optional<double> credible(std::int64_t ticks, double tick) {
    const double seconds = static_cast<double>(ticks) * tick;
    if (seconds >= 0 && seconds < longest_credible_seconds) return seconds;
    return std::nullopt;
  }

  void send(const AVPacket* packet) {
    is_draining_ = packet == nullptr;
    const int status = avcodec_send_packet(codec_.get(), packet);
    if (is_draining_) return;
    const std::string_view bytes(reinterpret_cast<const char*>(packet->data), packet->size);
    ends_in_frame_ = is_partial_mp3_frame(bytes);
    // Files that were joined end to end have their tags in the middle.
    const bool is_tag = bytes.starts_with("ID3") || bytes.starts_with("TAG");
    // FFmpeg refuses the short frames that stand for silence in AMR.
    const bool is_amr =
        codec_->codec_id == AV_CODEC_ID_AMR_NB || codec_->codec_id == AV_CODEC_ID_AMR_WB;
    has_failed_ |= status < 0 && !is_tag && !(is_amr && bytes.size() <= 6);
  }

  Demuxer demuxer_;
  bool has_unknown_length_;
  Owned<AVCodecContext> codec_;
  Owned<AVFrame> frame_ = own(av_frame_alloc());
  bool is_draining_ = false;
  /// Whether a packet could not be decoded since the last frame. It is damage if a frame follows.
  bool has_failed_ = false;
  bool is_damaged_ = false;
  bool ends_in_frame_ = false;
};

class Recording : public AudioReader {
 public:
  Recording(InputFile file, std::string name, int rate)
      : file_(std::move(file)), name_(std::move(name)), resampler_(rate) {
    if (file_.size() == 0) throw FileError("it is empty");
    const LogCapture log;
    open_next_part();
    if (next_part_ == file_.size()) seconds_ = decoder_->estimated_seconds();
  }

  std::span<const float> read() override {
    const LogCapture log;
    piece_.clear();
    try {
      while (decoder_ && piece_.size() < piece_samples) step();
    } catch (const FileError& error) {
      throw FileError(fmt::format("{}: cannot decode it: {}", name_, error.what()));
    }
    return piece_;
  }

  std::optional<double> seconds() const override { return seconds_; }

  std::string warning() const override {
    return faults().empty() ? "" : fmt::format("{}: {}", name_, faults());
  }

 private:
  void open_next_part() {
    const Part part = part_at(file_, next_part_);
    decoder_.reset();
    next_part_ = part.next;
    has_unread_end_ = part.has_unread_end;
    part_start_ = position_;
    decoder_ = std::make_unique<Decoder>(file_, part);
  }

  /// Adds a frame to the piece, or some of the silence before it, or moves to the next part.
  void step() {
    if (frame_ == nullptr) frame_ = decoder_->next();
    if (decoder_->is_damaged() && !first_damage_) first_damage_ = position_;
    if (frame_ == nullptr) return end_part();
    const int rate = frame_->sample_rate;
    if (rate < lowest_rate || rate > highest_rate) {
      throw FileError(
          fmt::format("its rate of {} Hz is not from {} to {}", rate, lowest_rate, highest_rate));
    }
    // Gaps are kept, so that times in the samples are times in the file.
    const double gap = part_start_ + decoder_->time_of(*frame_).value_or(0) - position_;
    if (gap > timing_slack && gap < longest_gap) {
      append(std::vector<float>(std::lround((gap > 2 ? 1 : gap) * rate)), rate);
    } else {
      append(downmixer_.mix(*std::exchange(frame_, nullptr)), rate);
    }
  }

  void append(std::span<const float> samples, int rate) {
    resampler_.push(samples, rate, piece_);
    position_ += static_cast<double>(samples.size()) / rate;
  }

  void end_part() {
    is_cut_short_ = decoder_->is_cut_short(position_ - part_start_);
    if (next_part_ < file_.size()) {
      try {
        return open_next_part();
      } catch (const FileError&) {
        // The parts before it are worth more than its error.
        is_cut_short_ = true;
      }
    }
    decoder_.reset();
    resampler_.flush(piece_);
    if (position_ == 0 && !faults().empty()) throw FileError(faults());
  }

  std::string faults() const {
    std::string text;
    if (first_damage_) {
      text = fmt::format("it is damaged near {:.1f} seconds, so some sound is missing",
                         *first_damage_);
    }
    if (is_cut_short_) {
      text += fmt::format("{}it is cut short, and ends at {:.1f} seconds", text.empty() ? "" : "; ",
                          position_);
    }
    if (has_unread_end_) {
      text +=
          fmt::format("{}it is longer than its header says, and was read only to {:.1f} seconds",
                      text.empty() ? "" : "; ", position_);
    }
    return text;
  }

  InputFile file_;
  std::string name_;
  std::optional<double> seconds_;
  /// Null once the last part has ended.
  std::unique_ptr<Decoder> decoder_;
  std::int64_t next_part_ = 0;
  /// A frame that waits for the silence before it.
  const AVFrame* frame_ = nullptr;
  Downmixer downmixer_;
  Resampler resampler_;
  std::vector<float> piece_;
  /// These three are in seconds from the start of the recording.
  double position_ = 0;
  double part_start_ = 0;
  std::optional<double> first_damage_;
  bool is_cut_short_ = false;
  bool has_unread_end_ = false;
};

}  // namespace

std::unique_ptr<AudioReader> open_recording(InputFile file, const std::string& name, int rate) {
  try {
    return std::make_unique<Recording>(std::move(file), name, rate);
  } catch (const FileError& error) {
    throw FileError(fmt::format("cannot decode it: {}", error.what()));
  }
}

}  // namespace tenslet::media
