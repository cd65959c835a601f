//! Bytes as a container stores them: plain, or compressed by one of several methods.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::bytes::Bytes;

/// Data whose declared size is larger than this is not decompressed.
pub const MAX_EXPANDED_SIZE: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Plain,
    /// One raw block, with no frame.
    Lz4,
    Zstd,
    Zlib,
    /// Scrambled, or compressed in a way that only the vendor knows. It can only be copied.
    Opaque,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Method::Plain => "none",
            Method::Lz4 => "lz4",
            Method::Zstd => "zstd",
            Method::Zlib => "zlib",
            Method::Opaque => "opaque",
        }
    }

    /// The highest compression ratio that the method can reach.
    fn best_ratio(self) -> u64 {
        match self {
            Method::Plain | Method::Opaque => 1,
            Method::Lz4 => 255,
            Method::Zlib => 1032,
            Method::Zstd => 32 << 10,
        }
    }

    /// A reader that decompresses on demand, and stops at the end of the first stream in `input`.
    fn reader<'a>(self, input: &'a mut &[u8], size: u64) -> Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Method::Plain => Box::new(input),
            Method::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(input)),
            Method::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
                // A frame's header sets the window size, which the decoder allocates. Allow more than
                // zstd's default limit of 2^27 bytes only if the declared size needs it.
                decoder.window_log_max(size.next_power_of_two().ilog2().clamp(27, 31))?;
                Box::new(decoder)
            }
            Method::Lz4 | Method::Opaque => bail!("{} data is not a stream", self.name()),
        })
    }
}

#[derive(Clone)]
pub struct Stored {
    pub method: Method,
    pub bytes: Bytes,
    /// The size after decompression, as the container declares it.
    pub size: u64,
}

impl Stored {
    pub fn plain(bytes: Bytes) -> Stored {
        Stored { method: Method::Plain, size: bytes.len() as u64, bytes }
    }

    /// The decompressed bytes. The declared size is checked before any memory is taken for it.
    pub fn expand(&self) -> Result<Bytes> {
        let Stored { method, bytes, size } = self;
        match method {
            Method::Plain => return Ok(bytes.clone()),
            Method::Opaque => bail!("the image is scrambled, or compressed by an unknown method"),
            _ => self.check_size()?,
        }
        let decode = || -> Result<Vec<u8>> {
            let mut buffer: Vec<u8> = Vec::new();
            buffer.try_reserve_exact(*size as usize)?;
            match method {
                Method::Lz4 => {
                    // The reservation only checked that the memory is available. `lz4` allocates its own
                    // zeroed buffer, whose pages cost nothing until the decoder fills them.
                    drop(buffer);
                    buffer = lz4::block::decompress(bytes, Some(i32::try_from(*size)?))?;
                }
                Method::Zstd => {
                    zstd::bulk::Decompressor::new()?.decompress_to_buffer(bytes, &mut buffer)?;
                }
                _ => {
                    method.reader(&mut &bytes[..], *size)?.take(size + 1).read_to_end(&mut buffer)?;
                }
            }
            ensure!(buffer.len() as u64 == *size, "it holds {} bytes, not the declared {size}", buffer.len());
            Ok(buffer)
        };
        Ok(decode().with_context(|| self.cannot_decompress())?.into())
    }

    /// Passes `read` the decompressed bytes as a stream, so that only what it reads is decompressed.
    pub(super) fn read_start<T>(&self, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        self.check_size()?;
        read(&mut self.method.reader(&mut &self.bytes[..], self.size)?.take(self.size))
    }

    /// How many of the bytes belong to the compressed stream, for containers that do not record it.
    pub(super) fn stream_length(&self) -> Result<usize> {
        self.check_size()?;
        if self.method == Method::Zstd {
            return zstd::zstd_safe::find_frame_compressed_size(&self.bytes)
                .map_err(|code| anyhow!(zstd::zstd_safe::get_error_name(code)))
                .with_context(|| self.cannot_decompress());
        }
        let mut rest: &[u8] = &self.bytes;
        std::io::copy(
            &mut self.method.reader(&mut rest, self.size)?.take(self.size + 1),
            &mut std::io::sink(),
        )
        .with_context(|| self.cannot_decompress())?;
        Ok(self.bytes.len() - rest.len())
    }

    fn check_size(&self) -> Result<()> {
        let Stored { method, bytes, size } = self;
        ensure!(
            *size <= MAX_EXPANDED_SIZE,
            "the decompressed size is declared as {size} bytes; the limit is {} GiB",
            MAX_EXPANDED_SIZE >> 30
        );
        let in_frame = match method {
            Method::Zstd => zstd::zstd_safe::get_frame_content_size(bytes).ok().flatten(),
            _ => None,
        };
        ensure!(
            *size <= bytes.len() as u64 * method.best_ratio() && in_frame.is_none_or(|known| known == *size),
            "{} bytes of {} data do not hold the declared {size} bytes",
            bytes.len(),
            method.name()
        );
        Ok(())
    }

    fn cannot_decompress(&self) -> String {
        format!("cannot decompress {} data", self.method.name())
    }
}
