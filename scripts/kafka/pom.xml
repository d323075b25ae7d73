<!-- Apache Kafka's own jars, for the local broker. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>rssentry</groupId>
  <artifactId>local-kafka</artifactId>
  <version>1</version>
  <dependencies>
    <!-- Not 4.4.0: restarted after a crash, a single 4.4.0 node can complete a transaction's abort
         without writing its marker to __consumer_offsets. The group's offsets then stay unstable. -->
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.1.1</version>
    </dependency>
    <!-- Kafka's own slf4j-api is too old to find this logger. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-api</artifactId>
      <version>2.0.20</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.20</version>
    </dependency>
  </dependencies>
</project>
