/* sandlock COMMAND...: runs it by sandlock's library, with cordon's default view and limits. */
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

struct builder;
struct builder *sandlock_sandbox_builder_new(void);
struct builder *sandlock_sandbox_builder_fs_read(struct builder *builder, const char *path);
struct builder *sandlock_sandbox_builder_fs_write(struct builder *builder, const char *path);
struct builder *sandlock_sandbox_builder_max_memory(struct builder *builder, const char *size);
struct builder *sandlock_sandbox_builder_max_processes(struct builder *builder, uint32_t count);
void *sandlock_sandbox_build(struct builder *builder, int *code, char **message);
int sandlock_run_interactive(void *policy, const char *name, char **argv, unsigned argc);

int main(int argc, char **argv)
{
	static const char *const readable[] = { "/usr", "/bin", "/lib", "/lib64", "/etc", "/proc" };
	static const char *const writable[] = { ".", "/tmp", "/dev/null" };
	struct builder *builder = sandlock_sandbox_builder_new();
	char *message = NULL;
	int code = 0;
	for (size_t i = 0; i < sizeof readable / sizeof *readable; i++)
		if (access(readable[i], F_OK) == 0)
			builder = sandlock_sandbox_builder_fs_read(builder, readable[i]);
	for (size_t i = 0; i < sizeof writable / sizeof *writable; i++)
		builder = sandlock_sandbox_builder_fs_write(builder, writable[i]);
	builder = sandlock_sandbox_builder_max_memory(builder, "4G");
	builder = sandlock_sandbox_builder_max_processes(builder, 1024);
	void *policy = sandlock_sandbox_build(builder, &code, &message);
	if (!policy) {
		(void)fprintf(stderr, "%s\n", message ? message : "its policy was refused");
		return 1;
	}
	return sandlock_run_interactive(policy, NULL, argv + 1, (unsigned)argc - 1);
}
