# shellcheck shell=bash
# Builds the four libraries of which Debian's own builds do not suit a wheel. Its FFmpeg and libtiff
# link code under the GPL, and with its libcurl and libmicrohttpd they would bring 140 libraries.
# The sources are Debian's, which apt verifies and which have Debian's security fixes.

minimal=${cache:?}/wheel/libraries
minimal_sources=$cache/wheel/sources
minimal_packages=(curl ffmpeg libmicrohttpd tiff)

# Each recipe runs in its package's source.

build_curl() {
  # The hub client looks for the certificates, since each distribution has its own place for them.
  install_with_cmake -DBUILD_CURL_EXE=OFF -DBUILD_TESTING=OFF -DHTTP_ONLY=ON -DCURL_USE_OPENSSL=ON \
    -DCURL_CA_BUNDLE=none -DCURL_CA_PATH=none -DCURL_USE_LIBPSL=OFF -DCURL_USE_LIBSSH2=OFF \
    -DUSE_LIBIDN2=OFF
  keep_licences curl COPYING
}

build_ffmpeg() {
  # Those of media/codecs/demuxer.cpp, then those that tell what an MPEG stream holds.
  local containers=aac,ac3,aiff,amr,ape,asf,au,avi,avr,caf,eac3,epaf,flac,flv,iff,ircam,matroska,mov
  containers+=,mp3,mpegps,mpegts,nistsphere,ogg,pvf,sds,tta,voc,w64,wav,wv,wve
  containers+=,dts,h264,hevc,loas,m4v,mpegvideo
  local sound='aac,aac_latm,ac3,adpcm_*,alac,amrnb,amrwb,ape,dca,eac3,eightsvx_*,flac,g723_1,gsm*'
  sound+=',mlp,mp1*,mp2*,mp3*,nellymoser,opus,pcm_*,speex,truehd,tta,vorbis,wavpack,wma*'
  ./configure --prefix="$minimal" --enable-shared --disable-static --disable-autodetect \
    --disable-everything --disable-programs --disable-doc --disable-debug --disable-network \
    --disable-avdevice --disable-avfilter --disable-swscale --disable-x86asm --enable-zlib \
    --enable-demuxer="$containers" --enable-decoder="$sound,bmp,gif,pam,webp" \
    --enable-parser=aac,aac_latm,ac3,amr,dca,flac,g723_1,gsm,mlp,mpegaudio,opus,vorbis
  make --jobs "${cores:?}" install
  keep_licences ffmpeg LICENSE.md COPYING.LGPLv2.1
}

build_libmicrohttpd() {
  ./configure --prefix="$minimal" --disable-static --disable-https --disable-doc --disable-examples \
    --disable-curl CFLAGS="-O2 -fstack-protector-strong"
  make --jobs "$cores" install
  keep_licences libmicrohttpd COPYING
}

build_tiff() {
  install_with_cmake -Djbig=OFF -Dlibdeflate=OFF -Dcxx=OFF -Dtiff-tools=OFF -Dtiff-tests=OFF \
    -Dtiff-contrib=OFF -Dtiff-docs=OFF
  keep_licences tiff LICENSE.md
}

# Takes CMake's options.
install_with_cmake() {
  cmake -S . -B built -GNinja -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=-fstack-protector-strong \
    -DCMAKE_C_FLAGS_RELEASE="-O2 -DNDEBUG" -DCMAKE_INSTALL_PREFIX="$minimal" \
    -DCMAKE_INSTALL_LIBDIR=lib "$@"
  cmake --build built --parallel "$cores" --target install
}

# Takes a package, then its files.
keep_licences() { install -D --mode 644 --target-directory "$minimal/licences/$1" "${@:2}"; }

# The source packages of the mirrors that apt uses, whether or not it has `deb-src` lines for them.
fetch_minimal_sources() {
  local apt=$cache/wheel/apt keys=/usr/share/keyrings/debian-archive-keyring.gpg
  mkdir -p "$apt"
  apt_get update
  apt-get indextargets --format "deb-src [signed-by=$keys] \$(REPO_URI) \$(RELEASE) main" \
    "Origin: Debian" | sort -u >"$apt/sources.list"
  local options=(-oDir::Etc::SourceList="$apt/sources.list" -oDir::Etc::SourceParts=-)
  private_apt_get "$apt" "${options[@]}" update
  rm -rf "$minimal_sources"
  mkdir "$minimal_sources"
  (cd "$minimal_sources" &&
    private_apt_get "$apt" "${options[@]}" source --download-only "${minimal_packages[@]}")
}

# Into $minimal. A library is built again when its source or its recipe has changed.
need_minimal_libraries() {
  need_packages make:make dpkg-source:dpkg-dev libssl-dev
  fetch_minimal_sources
  mkdir -p "$minimal"
  local package wanted source=$cache/wheel/building
  for package in "${minimal_packages[@]}"; do
    wanted=$(cat "$minimal_sources/${package}"_*.dsc && declare -f "build_$package" install_with_cmake)
    [[ -f $minimal/$package.built && $(<"$minimal/$package.built") == "$wanted" ]] && continue
    say "Building $package, with its output in $minimal/$package.log"
    rm -rf "$source" "$minimal/$package.built"
    (
      dpkg-source --no-copy --extract "$minimal_sources/${package}"_*.dsc "$source"
      cd "$source" || exit
      "build_$package"
    ) >"$minimal/$package.log" 2>&1
    echo "$wanted" >"$minimal/$package.built"
  done
  rm -rf "$source"
}
