// Playlists, concat lists and QuickTime's references name other files and URLs. Three things keep
// FFmpeg from following them: only the containers below are opened, their bytes come through our
// own callbacks, and every request to open anything more is refused.
#include "codecs/demuxer.hpp"

#include <algorithm>
#include <cerrno>
#include <span>
#include <string>

#include <tenslet/error.hpp>

extern "C" {
#include <libavutil/avstring.h>
#include <libavutil/opt.h>
}

namespace tenslet::media {
namespace {

constexpr const char* containers =
    "aac,ac3,aiff,amr,ape,asf,au,avi,avr,caf,eac3,epaf,flac,flv,iff,ircam,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,pvf,sds,tta,voc,w64,wav,wv,wve";
constexpr int buffer_bytes = 1 << 16;

/// While it looks at the streams, FFmpeg would otherwise decode some of the video too.
const std::string& audio_decoders() {
  static const std::string names = [] {
    std::string list;
    void* place = nullptr;
    while (const AVCodec* codec = av_codec_iterate(&place)) {
      if (codec->type == AVMEDIA_TYPE_AUDIO) list.append(codec->name).append(",");
    }
    return list;
  }();
  return names;
}

int refuse_to_open(AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) {
  return AVERROR(EPERM);
}

}  // namespace

Demuxer::Demuxer(const InputFile& file, const Part& part)
    : file_(file), part_(part), is_cut_short_(part.is_cut_short) {
  auto* buffer = static_cast<std::uint8_t*>(av_malloc(buffer_bytes));
  if (buffer == nullptr) throw std::bad_alloc();
  input_.reset(avio_alloc_context(buffer, buffer_bytes, 0, this, read, nullptr, seek));
  if (!input_) {
    av_free(buffer);
    throw std::bad_alloc();
  }
  const AVInputFormat* container = nullptr;
  if (av_probe_input_buffer2(input_.get(), &container, "", nullptr, 0, 0) < 0 ||
      av_match_list(container->name, containers, ',') == 0) {
    check(input_->error);
    throw FileError("it is not WAV, FLAC, Ogg, MP3, MP4, WebM or another known format");
  }
  open(container);

  const LogCapture log(format_.get());
  // A stream that lacks its settings after this is refused by its decoder.
  avformat_find_stream_info(format_.get(), nullptr);
  const int index = av_find_best_stream(format_.get(), AVMEDIA_TYPE_AUDIO, -1, -1, nullptr, 0);
  if (index < 0) throw FileError("it has no sound");
  if (log.has_error()) note_error();
  for (AVStream* stream : std::span(format_->streams, format_->nb_streams)) {
    if (stream->index != index) stream->discard = AVDISCARD_ALL;
  }
  stream_ = format_->streams[index];
}

void Demuxer::open(const AVInputFormat* container) {
  Owned<AVFormatContext> format = own(avformat_alloc_context());
  format->pb = input_.get();
  format->flags |= AVFMT_FLAG_CUSTOM_IO;
  format->io_open = refuse_to_open;
  check(av_opt_set(format.get(), "format_whitelist", containers, 0));
  check(av_opt_set(format.get(), "protocol_whitelist", "none", 0));
  check(av_opt_set(format.get(), "codec_whitelist", audio_decoders().c_str(), 0));
  AVDictionary* options = nullptr;
  if (part_.has_unknown_length) check(av_dict_set(&options, "ignore_length", "1", 0));

  const LogCapture log;
  // The call frees the context if it fails.
  AVFormatContext* opened = format.release();
  const int status = avformat_open_input(&opened, "", container, &options);
  av_dict_free(&options);
  format_.reset(opened);
  if (status < 0) throw FileError("it is damaged or cut short: " + log.cause(status));
}

const AVPacket* Demuxer::next() {
  while (true) {
    const LogCapture log(format_.get());
    av_packet_unref(packet_.get());
    const int status = av_read_frame(format_.get(), packet_.get());
    // The disk's own errors say nothing about the file.
    check(input_->error);
    if (log.has_error() || (status < 0 && status != AVERROR_EOF)) note_error();
    if (status < 0) return nullptr;
    if (packet_->stream_index == stream_->index && packet_->size > 0) return packet_.get();
  }
}

void Demuxer::note_error() {
  const bool is_at_end = position_ >= part_.end - part_.start &&
                         (input_->eof_reached != 0 || input_->buf_ptr == input_->buf_end);
  (is_at_end ? is_cut_short_ : is_damaged_) = true;
}

int Demuxer::read(void* self, std::uint8_t* bytes, int count) {
  Demuxer& demuxer = *static_cast<Demuxer*>(self);
  const std::int64_t length = demuxer.part_.end - demuxer.part_.start;
  const std::int64_t wanted = std::clamp<std::int64_t>(length - demuxer.position_, 0, count);
  if (wanted == 0) return AVERROR_EOF;
  const std::int64_t found = demuxer.file_.read_at(demuxer.part_.start + demuxer.position_,
                                                   {bytes, static_cast<std::size_t>(wanted)});
  if (found <= 0) return found == 0 ? AVERROR_EOF : AVERROR(errno);
  demuxer.position_ += found;
  return static_cast<int>(found);
}

std::int64_t Demuxer::seek(void* self, std::int64_t offset, int whence) {
  Demuxer& demuxer = *static_cast<Demuxer*>(self);
  if ((whence & AVSEEK_SIZE) != 0) return demuxer.part_.end - demuxer.part_.start;
  // FFmpeg turns relative seeks into these, and seeks from the end only if it is given no size.
  if ((whence & ~AVSEEK_FORCE) != SEEK_SET || offset < 0) return AVERROR(EINVAL);
  return demuxer.position_ = offset;
}

}  // namespace tenslet::media
