import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs each argument as a Flink SQL statement, in this JVM and on loopback. */
class RunSql {
    public static void main(String[] statements) throws Exception {
        Configuration settings = new Configuration();
        settings.setString("execution.checkpointing.interval", "500 ms");
        settings.setString("parallelism.default", "2");
        settings.setString("restart-strategy.type", "none");
        for (String part : new String[] {"jobmanager.bind-host", "taskmanager.bind-host", "rest.bind-address"}) {
            settings.setString(part, "127.0.0.1");
        }
        TableEnvironment tables = TableEnvironment.create(settings);
        for (String statement : statements) {
            tables.executeSql(statement).await();
        }
    }
}
