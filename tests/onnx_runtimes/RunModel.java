import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtSession;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** RunModel MODEL ROWS prints each output for a tab-separated file with a header. */
public class RunModel {
  public static void main(String[] args) throws Exception {
    List<String[]> lines =
        Files.readAllLines(Path.of(args[1])).stream().map(line -> line.split("\t", -1)).toList();
    OrtEnvironment environment = OrtEnvironment.getEnvironment();
    try (OrtSession session = environment.createSession(args[0])) {
      Map<String, OnnxTensor> inputs = new HashMap<>();
      for (String name : session.getInputNames()) {
        int at = List.of(lines.get(0)).indexOf(name);
        String[] column = lines.stream().skip(1).map(row -> row[at]).toArray(String[]::new);
        inputs.put(name, OnnxTensor.createTensor(environment, column, new long[] {column.length}));
      }
      try (OrtSession.Result result = session.run(inputs)) {
        result.forEach(output -> print(output.getKey(), (OnnxTensor) output.getValue()));
      }
    }
  }

  private static void print(String name, OnnxTensor tensor) {
    StringBuilder line = new StringBuilder(name);
    if (tensor.getInfo().type == OnnxJavaType.FLOAT) {
      for (float value : tensor.getFloatBuffer().array()) {
        line.append(' ').append((double) value);
      }
    } else {
      for (long value : tensor.getLongBuffer().array()) {
        line.append(' ').append(value);
      }
    }
    System.out.println(line);
  }
}
