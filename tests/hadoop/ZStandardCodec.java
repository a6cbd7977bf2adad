package org.apache.hadoop.io.compress;

import com.github.luben.zstd.ZstdInputStream;
import java.io.IOException;
import java.io.InputStream;

/** Stands in for Hadoop's zstd codec, whose native library is not in the jars. Only reads. */
public class ZStandardCodec extends DefaultCodec {
  @Override
  public CompressionInputStream createInputStream(InputStream source, Decompressor unused)
      throws IOException {
    return new CompressionInputStream(source) {
      private InputStream frame;

      private InputStream frame() throws IOException {
        return frame == null ? frame = new ZstdInputStream(source) : frame;
      }

      @Override
      public int read() throws IOException {
        return frame().read();
      }

      @Override
      public int read(byte[] target, int offset, int length) throws IOException {
        return frame().read(target, offset, length);
      }

      @Override
      public void resetState() {
        frame = null;
      }
    };
  }
}
