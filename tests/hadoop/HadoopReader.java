import java.io.DataOutputStream;
import java.io.OutputStream;
import java.security.DigestOutputStream;
import java.security.MessageDigest;
import java.util.HexFormat;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.BinaryComparable;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.util.ReflectionUtils;

/**
 * `digest FILE...` prints each file's record count, SHA-256 of its payloads, and count when read in
 * splits. `time FILE...` prints each file's record count and the seconds taken to read it.
 */
public class HadoopReader {
  static final Configuration CONF = new Configuration();

  public static void main(String[] args) throws Exception {
    // The raw file system, so that Hadoop spends no time on .crc files.
    CONF.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
    CONF.setInt("io.file.buffer.size", 65536);
    for (int index = 1; index < args.length; index++) {
      Path path = new Path(args[index]);
      System.out.println(args[0].equals("time") ? time(path) : digest(path));
    }
  }

  static String time(Path path) throws Exception {
    try (SequenceFile.Reader reader = open(path)) {
      Writable key = create(reader.getKeyClass()), value = create(reader.getValueClass());
      long started = System.nanoTime(), count = 0;
      while (reader.next(key, value)) count++;
      return count + " " + (System.nanoTime() - started) / 1e9;
    }
  }

  static String digest(Path path) throws Exception {
    MessageDigest sha = MessageDigest.getInstance("SHA-256");
    var out = new DataOutputStream(new DigestOutputStream(OutputStream.nullOutputStream(), sha));
    long count = 0;
    try (SequenceFile.Reader reader = open(path)) {
      Writable key = create(reader.getKeyClass()), value = create(reader.getValueClass());
      for (; reader.next(key, value); count++) {
        writePayload(out, key);
        writePayload(out, value);
      }
    }
    long size = path.getFileSystem(CONF).getFileStatus(path).getLen();
    long inSplits = countSplit(path, 0, size / 2) + countSplit(path, size / 2, size);
    return count + " " + HexFormat.of().formatHex(sha.digest()) + " " + inSplits;
  }

  /** Reads a byte range the way that MapReduce does. */
  static long countSplit(Path path, long start, long end) throws Exception {
    try (SequenceFile.Reader reader = open(path)) {
      Writable key = create(reader.getKeyClass()), value = create(reader.getValueClass());
      if (start > reader.getPosition()) reader.sync(start);
      long count = 0;
      if (reader.getPosition() >= end) return 0;
      while (true) {
        long position = reader.getPosition();
        if (!reader.next(key, value) || (position >= end && reader.syncSeen())) return count;
        count++;
      }
    }
  }

  static void writePayload(DataOutputStream out, Writable item) throws Exception {
    if (item instanceof BinaryComparable bytes) {
      out.writeInt(bytes.getLength());
      out.write(bytes.getBytes(), 0, bytes.getLength());
    } else {
      var serialised = new DataOutputBuffer();
      item.write(serialised);
      out.writeInt(serialised.getLength());
      serialised.writeTo(out);
    }
  }

  static SequenceFile.Reader open(Path path) throws Exception {
    return new SequenceFile.Reader(CONF, SequenceFile.Reader.file(path));
  }

  static Writable create(Class<?> kind) {
    return (Writable) ReflectionUtils.newInstance(kind, CONF);
  }
}
