"""rtsp:// and udp:// streams."""

import base64
import ipaddress
import os
import shlex
import socket
from typing import Iterator, List, NamedTuple, Optional

from ...console import print_message
from ...errors import InputError, LoTrackError
from .. import ffmpeg, gstreamer
from ..process import create_frame_sockets
from ..url import StreamUrl, parse_stream_url
from .base import PipeFactory, Source, TimedImage
from .decoder import FfmpegDecoder
from .gstreamer import GstreamerSource
from .reconnect import FIRST_FRAME_TIMEOUT, FRAME_TIMEOUT

PROBE_OPTIONS = ["-analyzeduration", "500000", "-fpsprobesize", "0"]
LOW_LATENCY_OPTIONS = [*PROBE_OPTIONS, "-thread_type", "slice"]  # frame threads add latency
RTSP_OPTIONS = ["-rtsp_flags", "prefer_tcp", "-allowed_media_types", "video"]
# A concat script on standard input keeps a URL's password out of FFmpeg's arguments.
SCRIPT_INPUT_OPTIONS = "-protocol_whitelist pipe,rtsp,rtp,udp,tcp -f concat -safe 0 -auto_convert 0 -i pipe:0"
MIN_SCRIPT_VERSION = 5.0  # of FFmpeg; earlier scripts cannot set options
# Frames before the first keyframe may be gray, so they are skipped. A stream with intra refresh has no keyframes.
MAX_FRAMES_BEFORE_KEYFRAME = 120
RECEIVE_BUFFER_SIZE = 4 << 20  # bytes
MPEG_TS_PAYLOAD_TYPE = 33
H265_NAL_HEADERS = {bytes((nal_type << 1, 1)) for nal_type in (0, 1, 19, 20, 21, 32, 33, 34, 35, 39, 48, 49)}


class RtpFormat(NamedTuple):
    payload_type: int
    encoding_name: str


def receive_first_packet(source_name: str, url: StreamUrl) -> bytes:
    """Bind to a udp:// URL, and return the first datagram that arrives."""
    host = ipaddress.ip_address(url.resolve_host())
    with socket.socket(socket.AF_INET if host.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as udp_socket:
        try:
            udp_socket.bind((str(host), url.port))
            if host.is_multicast and host.version == 4:
                udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, host.packed + bytes(4))
            udp_socket.settimeout(FIRST_FRAME_TIMEOUT)
            return udp_socket.recv(2048)
        except socket.timeout:
            raise LoTrackError(f"{source_name}: no packet for {FIRST_FRAME_TIMEOUT:g} s") from None
        except OSError as error:
            raise InputError(f"{source_name}: cannot listen on this address: {error.strerror}") from error


def detect_rtp_format(packet: bytes) -> Optional[RtpFormat]:
    """Return the format of an RTP packet, as drones send to a ground station, or None for plain MPEG-TS."""
    if len(packet) < 16 or packet[0] >> 6 != 2:  # RTP version 2
        return None
    payload_type, csrc_count, has_extension = packet[1] & 0x7F, packet[0] & 0x0F, packet[0] & 0x10
    if payload_type == MPEG_TS_PAYLOAD_TYPE:
        return RtpFormat(payload_type, "MP2T")
    header_size = 12 + 4 * csrc_count
    if has_extension:
        header_size += 4 + 4 * int.from_bytes(packet[header_size + 2 : header_size + 4], "big")
    return RtpFormat(payload_type, "H265" if packet[header_size : header_size + 2] in H265_NAL_HEADERS else "H264")


def make_ffmpeg_input_options(url: StreamUrl, rtp_format: Optional[RtpFormat]) -> List[str]:
    if url.scheme == "rtsp":
        return [*RTSP_OPTIONS, "-i", url.format_resolved()]
    host = url.resolve_host()
    if rtp_format is None:
        options = [] if ipaddress.ip_address(host).is_multicast else ["-localaddr", host]
        return [*options, "-overrun_nonfatal", "1", "-timeout", "20000000", "-f", "mpegts", "-i", url.format_resolved()]
    payload_type, encoding_name = rtp_format
    if payload_type == MPEG_TS_PAYLOAD_TYPE:
        return ["-i", url._replace(scheme="rtp").format_resolved()]
    sdp = f"v=0\nc=IN IP{6 if ':' in host else 4} {host}\nm=video {url.port} RTP/AVP {payload_type}\n"
    sdp += f"a=rtpmap:{payload_type} {encoding_name}/90000\n"
    sdp_url = "data:application/sdp;base64," + base64.b64encode(sdp.encode()).decode()
    return ["-protocol_whitelist", "data,rtp,udp", "-buffer_size", str(RECEIVE_BUFFER_SIZE), "-f", "sdp", "-i", sdp_url]


def make_concat_script(url: StreamUrl) -> str:
    """Return a script for FFmpeg's concat demuxer that opens an rtsp:// URL."""
    options = [*PROBE_OPTIONS, *RTSP_OPTIONS]
    escaped_url = url.format_resolved().replace("'", r"'\''")
    option_lines = [f"option {flag[1:]} {value}\n" for flag, value in zip(options[::2], options[1::2])]
    return f"file '{escaped_url}'\n" + "".join(option_lines)


def make_hardware_pipeline(url: StreamUrl, rtp_format: Optional[RtpFormat]) -> str:
    """Return a GStreamer pipeline in which decodebin selects the Jetson's hardware decoder."""
    if url.scheme == "rtsp":
        location = shlex.quote("location=" + url.format_resolved())
        receiver = f"rtspsrc {location} latency=100 ! application/x-rtp,media=video"
    else:
        receiver = f"udpsrc address={url.resolve_host()} port={url.port} buffer-size={RECEIVE_BUFFER_SIZE}"
        if rtp_format:
            receiver += f" ! application/x-rtp,media=video,clock-rate=90000,encoding-name={rtp_format.encoding_name}"
    return f"{receiver} ! decodebin ! {gstreamer.NVMM_TO_I420}"


class NetworkSource(Source):
    """A network stream. Each call of `read_frames` makes one connection, and raises when that ends.

    On a Jetson it uses the hardware decoder, and falls back to FFmpeg if that has never produced a frame.
    """

    is_live = True

    def __init__(self, url: str) -> None:
        self.name = url
        self._url = parse_stream_url(url)
        self._decoder: Optional[FfmpegDecoder] = None
        self._uses_hardware = gstreamer.has_hardware_codecs()
        self._has_decoded_frame = False
        self._has_reported_fallback = False
        self._open_copy_pipe: Optional[PipeFactory] = None

    def read_frames(self) -> Iterator[TimedImage]:
        if not self._has_decoded_frame:  # the earlier failures may have been those of an absent camera
            self._uses_hardware = gstreamer.has_hardware_codecs()
        rtp_format = None
        if self._url.scheme == "udp":
            rtp_format = detect_rtp_format(receive_first_packet(self.name, self._url))
        if self._uses_hardware:
            try:
                yield from self._read_decoder(GstreamerSource(self.name, make_hardware_pipeline(self._url, rtp_format)))
            except LoTrackError as error:
                if self._has_decoded_frame:
                    raise
                if not self._has_reported_fallback:
                    print_message(f"{error}; retrying without the hardware decoder")
                self._uses_hardware, self._has_reported_fallback = False, True
        if not self._uses_hardware:
            yield from self._read_decoder(self._start_ffmpeg(rtp_format))
        raise LoTrackError(f"{self.name}: the stream ended")

    def enable_stream_copy(self, open_pipe: PipeFactory) -> None:
        self._open_copy_pipe = open_pipe

    def close(self) -> None:
        if self._decoder:
            self._decoder.close()

    def _start_ffmpeg(self, rtp_format: Optional[RtpFormat]) -> FfmpegDecoder:
        url = self._url
        if not (url.scheme == "rtsp" and url.credentials and ffmpeg.find_binary().version >= MIN_SCRIPT_VERSION):
            input_options = [*LOW_LATENCY_OPTIONS, *make_ffmpeg_input_options(url, rtp_format)]
            return FfmpegDecoder(self.name, input_options, open_copy_pipe=self._open_copy_pipe)
        reader, writer = create_frame_sockets()
        with reader, writer:
            writer.sendall(os.fsencode(make_concat_script(url)))
            input_options = [*LOW_LATENCY_OPTIONS, *SCRIPT_INPUT_OPTIONS.split()]
            return FfmpegDecoder(self.name, input_options, stdin=reader, open_copy_pipe=self._open_copy_pipe)

    def _read_decoder(self, decoder: FfmpegDecoder) -> Iterator[TimedImage]:
        self._decoder = decoder
        decoder.is_live = True
        decoder.first_frame_timeout, decoder.frame_timeout = FIRST_FRAME_TIMEOUT, FRAME_TIMEOUT
        try:
            for index, timed_image in enumerate(decoder.read_frames()):
                self.frame_rate, self._has_decoded_frame = decoder.frame_rate, True
                if decoder.has_seen_keyframe or index >= MAX_FRAMES_BEFORE_KEYFRAME:
                    yield timed_image
        finally:
            decoder.close()
