/* How each toolchain is known by its entry of the PATH, and what of the host it needs. */
#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "workspace/toolchains/finder.h"

/* An install's own settings, which can name a registry's token. */
#define SETTINGS "{etc/npmrc,pip.conf,conf/settings.xml}"

static bool is_like(const char *path, const char *pattern)
{
	return fnmatch(pattern, path, 0) == 0;
}

static const char *below(const struct finder *finder, const char *folder, const char *name)
{
	return folder ? path_clean(finder->arena, folder, name) : NULL;
}

static bool has(const struct finder *finder, const char *folder, const char *name)
{
	return access(below(finder, folder, name), F_OK) == 0;
}

static const char *in_home(const struct finder *finder, const char *name)
{
	return below(finder, path_from_env("HOME"), name);
}

/* The variable's folder, or else the usual one. */
static const char *place(const char *variable, const char *usual)
{
	return path_from_env(variable) ? path_from_env(variable) : usual;
}

/* The path up to and with this part of it, or NULL. */
static const char *up_to(const struct finder *finder, const char *path, const char *part)
{
	const char *found = strstr(path, part);
	return found ? arena_strndup(finder->arena, path, (size_t)(found - path) + strlen(part) - 1)
		     : NULL;
}

/* Any folder of the PATH can have a link of that name, which must not lead to something else. */
static void show_file(struct finder *finder, const char *folder, const char *name)
{
	const char *path = below(finder, folder, name), *real = path_real(finder->arena, path);
	struct stat st;
	if (real && text_equal(path_name(real), name) && stat(real, &st) == 0 &&
	    S_ISREG(st.st_mode) && st.st_mode & S_IXUSR)
		finder_show(finder, path);
}

/* A manager that is one program, wherever the PATH has it. */
static void show_program(struct finder *finder, const char *name)
{
	char *rest = arena_strdup(finder->arena, getenv("PATH"));
	for (const char *folder; (folder = strsep(&rest, ":"));) {
		const char *real = *folder == '/' && has(finder, folder, name)
					   ? path_real(finder->arena, folder)
					   : NULL;
		if (real) {
			show_file(finder, real, name);
			list_add_once(finder->arena, &finder->found.entries, real);
			return;
		}
	}
}

static bool show_version(struct finder *finder, const char *pattern)
{
	if (!is_like(finder->real, pattern))
		return false;
	finder_show(finder, below(finder, finder->real, ".."));
	finder_hide(finder, below(finder, finder->real, ".."), SETTINGS);
	return true;
}

static bool find_nvm(struct finder *finder)
{
	return show_version(finder, "*/versions/node/v*/bin");
}

static bool find_fnm(struct finder *finder)
{
	return show_version(finder, "*/node-versions/v*/installation/bin");
}

static bool find_sdkman(struct finder *finder)
{
	return strstr(finder->entry, "sdkman") && show_version(finder, "*/candidates/*/*/bin");
}

static bool find_mise(struct finder *finder)
{
	bool is_shims = text_ends(finder->entry, "/mise/shims");
	const char *data =
		is_shims ? below(finder, finder->entry, "..")
			 : below(finder, up_to(finder, finder->entry, "/mise/installs/"), "..");
	if (!data)
		return false;
	finder_show(finder, below(finder, data, "installs"));
	finder_hide(finder, below(finder, data, "installs"), "*/*/" SETTINGS);
	if (!is_shims)
		return true;
	const char *settings =
		place("MISE_GLOBAL_CONFIG_FILE",
		      below(finder, place("XDG_CONFIG_HOME", in_home(finder, ".config")),
			    "mise/config.toml"));
	finder_show(finder, finder->entry);
	finder_show(finder, below(finder, data, "plugins"));
	finder_show(finder, in_home(finder, ".local/bin/mise"));
	show_program(finder, "mise");
	finder_show_settings(finder, settings, settings);
	finder_show_above(finder, "mise.toml");
	finder_show_above(finder, ".mise.toml");
	finder_show_above(finder, ".tool-versions");
	finder_set(finder, "MISE_DATA_DIR", data);
	finder_set(finder, "MISE_GLOBAL_CONFIG_FILE", settings);
	/* Its list of trusted files stays outside, and inside a file can do no more than the work.
	 */
	finder_set(finder, "MISE_TRUSTED_CONFIG_PATHS", "/");
	finder_pass(finder, "MISE_*_VERSION");
	return true;
}

static bool find_asdf(struct finder *finder)
{
	const char *root = below(finder, finder->entry, "..");
	if (!text_ends(root, "asdf") || !has(finder, root, "shims"))
		return false;
	finder_show(finder, root);
	finder_hide(finder, root, "installs/*/*/" SETTINGS);
	show_program(finder, "asdf");
	finder_show_settings(finder, in_home(finder, ".tool-versions"),
			     SANDBOX_HOME "/.tool-versions");
	finder_show_above(finder, ".tool-versions");
	finder_set(finder, "ASDF_DATA_DIR", root);
	finder_pass(finder, "ASDF_*_VERSION");
	return true;
}

static bool find_pyenv(struct finder *finder)
{
	const char *root = up_to(finder, finder->entry, "pyenv/");
	if (!root || !has(finder, root, "versions"))
		return false;
	finder_show(finder, root);
	finder_hide(finder, root, "versions/*/pip.conf");
	finder_show_above(finder, ".python-version");
	finder_set(finder, "PYENV_ROOT", root);
	finder_pass(finder, "PYENV_VERSION");
	return true;
}

static bool is_same_folder(const struct finder *finder, const char *path, const char *real)
{
	return path && *path == '/' && text_equal(path_real_so_far(finder->arena, path), real);
}

/* A run can make its project look like an environment, so the word must come from elsewhere. */
static bool conda_knows(const struct finder *finder, const char *real)
{
	auto_buf struct buf listed = { 0 };
	if (access(real, W_OK) < 0 || is_same_folder(finder, getenv("CONDA_PREFIX"), real) ||
	    is_same_folder(finder, getenv("MAMBA_ROOT_PREFIX"), real) ||
	    is_same_folder(finder, below(finder, path_from_env("CONDA_EXE"), "../.."), real))
		return true;
	if (path_from_env("HOME"))
		read_file(AT_FDCWD, in_home(finder, ".conda/environments.txt"), MIB, &listed);
	char *rest = arena_strdup(finder->arena, buf_text(&listed));
	for (const char *line; (line = strsep(&rest, "\r\n"));)
		if (is_same_folder(finder, line, real))
			return true;
	return false;
}

static bool find_conda(struct finder *finder)
{
	const char *prefix = below(finder, finder->entry, "..");
	string_list names = { 0 };
	if (!text_ends(finder->entry, "bin") || !has(finder, prefix, "conda-meta"))
		return false;
	const char *real = path_real_so_far(finder->arena, prefix);
	if (!conda_knows(finder, real))
		finder->refusal = arena_printf(
			finder->arena, "%s is neither active nor in ~/.conda/environments.txt",
			prefix);
	/* A base holds the other environments, and the URLs of all that was downloaded. */
	list_folder(finder->arena, AT_FDCWD, prefix, &names);
	vec_each(name, &names) {
		const char *end = path_real_so_far(finder->arena, below(finder, prefix, *name));
		const char *part = path_within(real, end);
		if (part && fnmatch("@(|.*|envs?(/*)|pkgs?(/*))", part, FNM_EXTMATCH) != 0 &&
		    access(arena_printf(finder->arena, "%s/", end), F_OK) == 0)
			finder_show(finder, below(finder, prefix, *name));
	}
	finder_hide(finder, prefix,
		    "{conda-meta/state,conda-meta/history,etc/conda/activate.d/*," SETTINGS "}");
	if (text_equal(place("CONDA_PREFIX", ""), prefix)) {
		finder_pass(finder, "CONDA_PREFIX");
		finder_pass(finder, "CONDA_DEFAULT_ENV");
	}
	return true;
}

static bool find_rustup(struct finder *finder)
{
	const char *home = place("RUSTUP_HOME", in_home(finder, ".rustup"));
	if (!has(finder, finder->real, "rustup"))
		return false;
	if (text_ends(finder->entry, "cargo/bin"))
		finder_show(finder, finder->entry);
	finder_show(finder, home);
	finder_show_above(finder, "rust-toolchain.toml");
	finder_show_above(finder, "rust-toolchain");
	finder_set(finder, "RUSTUP_HOME", home);
	finder_pass(finder, "RUSTUP_TOOLCHAIN");
	return true;
}

/* It shares its folder with other programs, of which only its own Pythons and tools are shown. */
static bool find_uv(struct finder *finder)
{
	const char *data =
		below(finder, place("XDG_DATA_HOME", in_home(finder, ".local/share")), "uv");
	const char *pythons = place("UV_PYTHON_INSTALL_DIR", below(finder, data, "python"));
	const char *folders[] = { pythons, place("UV_TOOL_DIR", below(finder, data, "tools")) };
	string_list names = { 0 };
	if (!has(finder, finder->real, "uv"))
		return false;
	show_file(finder, finder->real, "uv");
	show_file(finder, finder->real, "uvx");
	finder_show_above(finder, ".python-version");
	if (!is_system_path(finder->arena, finder->real))
		list_folder(finder->arena, AT_FDCWD, finder->real, &names);
	array_each(folder, folders) {
		const char *real = *folder ? path_real(finder->arena, *folder) : NULL;
		finder_show(finder, *folder);
		if (real)
			finder_hide(finder, real, "*/" SETTINGS);
		vec_each(name, &names) {
			const char *path = below(finder, finder->real, *name);
			if (real && path_within(real, path_real_so_far(finder->arena, path)))
				finder_show(finder, path);
		}
	}
	finder_set(finder, "UV_PYTHON_INSTALL_DIR",
		   pythons && access(pythons, F_OK) == 0 ? pythons : NULL);
	return true;
}

/* A run can make its project look like a root, so only an installer's places count. */
static bool is_go_root(const struct finder *finder, const char *root)
{
	static const char *const anywhere[] = {
		"/opt/go",
		"/opt/go1.*",
		"/opt/go-1.*",
		"*/Cellar/go*/libexec",
		"*/installs/go/*",
		"*/installs/golang/*",
		"*/hostedtoolcache/go/*",
		"*/golang.org/toolchain@*",
	};
	static const char *const at_home[] = { "sdk/go1.*", ".local/go",  ".local/share/go",
					       ".go",       ".gvm/gos/*", ".goenv/versions/*" };
	const char *home = path_from_env("HOME");
	const char *part = home ? path_within(path_real_so_far(finder->arena, home), root) : NULL;
	return is_same_folder(finder, getenv("GOROOT"), root) ||
	       is_system_path(finder->arena, root) || access(root, W_OK) < 0 ||
	       array_any(pattern, anywhere, is_like(root, *pattern)) ||
	       (part && array_any(pattern, at_home, is_like(part, *pattern)));
}

static bool find_go(struct finder *finder)
{
	const char *gopath = place("GOPATH", in_home(finder, "go"));
	const char *installed = place("GOBIN", below(finder, gopath, "bin"));
	if (installed && text_equal(finder->entry, installed) && text_ends(installed, "go/bin")) {
		finder_show(finder, installed);
		return true;
	}
	const char *program = has(finder, finder->real, "go")
				      ? path_real(finder->arena, below(finder, finder->real, "go"))
				      : NULL;
	const char *root = below(finder, program, "../..");
	if (!root || !has(finder, root, "VERSION") || !has(finder, root, "pkg/tool") ||
	    has(finder, finder->real, "../conda-meta"))
		return false;
	if (!is_go_root(finder, root))
		finder->refusal = arena_printf(
			finder->arena, "%s is no usual place for it, and GOROOT does not name it",
			root);
	finder_show(finder, root);
	show_file(finder, finder->real, "go");
	show_file(finder, finder->real, "gofmt");
	finder_pass(finder, "GOTOOLCHAIN");
	return true;
}

/* A virtual environment has links to its Python, which may be of any install. */
static void show_base_python(struct finder *finder, const char *venv)
{
	auto_buf struct buf text = { 0 };
	buf_add_byte(&text, '\n');
	read_file(AT_FDCWD, below(finder, venv, "pyvenv.cfg"), 64 * KIB, &text);
	const char *line = strstr(buf_text(&text), "\nhome = /");
	if (!line)
		return;
	line = strchr(line, '/');
	const char *base =
		below(finder, arena_strndup(finder->arena, line, strcspn(line, "\n")), "..");
	if (has(finder, base, "lib/libpython3.so") || has(finder, base, "conda-meta") ||
	    has(finder, base, "lib/pkgconfig/python3.pc")) {
		finder_show(finder, below(finder, base, "bin"));
		finder_show(finder, below(finder, base, "lib"));
	}
}

bool find_client(struct finder *finder, const char *program)
{
	const char *real = path_real_so_far(finder->arena, program);
	const char *modules = up_to(finder, real, "/node_modules/"),
		   *prefix = below(finder, real, "../..");
	if (is_in_a_grant(finder->arena, finder->plan, program))
		return false;
	/* pnpm's is a script, with the packages beside it. */
	if (text_ends(path_parent(finder->arena, real), "/pnpm"))
		finder_show(finder, below(finder, real, "../global"));
	if (modules)
		finder_show(finder, modules);
	else if (has(finder, prefix, "pyvenv.cfg") || has(finder, prefix, "codex-package.json"))
		finder_show(finder, prefix);
	finder_hide(finder, prefix, "{pip.conf,.env}");
	if (!is_in_a_grant(finder->arena, finder->plan, prefix))
		show_base_python(finder, prefix);
	finder_show(finder, program);
	return true;
}

#define FINDER(name) find_##name,
bool (*const toolchain_finders[])(struct finder *finder) = { TOOLCHAINS(FINDER) NULL };
