#include "policy/path_names.h"

#include "base/text.h"

const char *const secret_names[] = {
	/* Environment files. */
	".env",
	".env.*",
	".env-*",
	".env_*",
	"*.env",
	".dev.vars",
	".dev.vars.*",
	".envrc.{local,private,secret,secrets}",
	".secrets/",
	".secrets",
	".Renviron",
	/* Private keys. */
	"id_rsa*",
	"id_dsa*",
	"id_ecdsa*",
	"id_ed25519*",
	"ssh_host_*_key",
	"*.pem",
	"*.key",
	"*.p8",
	"*.p12",
	"*.pfx",
	"*.ppk",
	"*.jks",
	"*.keystore",
	"*.pkcs12",
	"*.keytab",
	"*.kdbx",
	"*.ovpn",
	"*.psafe3",
	"secring.gpg",
	"**/sops/age/keys.txt",
	".ssh/",
	".gnupg/",
	".password-store/",
	"**/.local/share/keyrings/",
	/* Clouds. */
	".aws/",
	".azure/",
	".kube/",
	".oci/",
	"**/.config/gcloud/",
	"kubeconfig",
	"*.kubeconfig",
	".s3cfg",
	".boto",
	"application_default_credentials.json",
	"credentials.json",
	".credentials.json",
	"service-account*.json",
	"service_account*.json",
	"client_secret*.json",
	".vault-token",
	".terraformrc",
	"credentials.tfrc.json",
	"*.tfstate",
	"terraform.tfstate.*.backup",
	".vault{_,-}pass{,word}{,.txt}",
	"serviceAccountKey.json",
	"*-firebase-adminsdk-*.json",
	".databrickscfg",
	".tugboat",
	"rclone.conf",
	"**/.config/doctl/config.yaml",
	"**/.config/hcloud/cli.toml",
	"**/.fly/config.yml",
	"**/.wrangler/config/default.toml",
	"**/.kaggle/kaggle.json",
	/* Package registries, git hosts and databases. */
	".npmrc",
	".yarnrc.yml",
	".pypirc",
	".netrc",
	"_netrc",
	".git-credentials",
	".pgpass",
	".my.cnf",
	".dockercfg",
	"**/.docker/config.json",
	"**/containers/auth.json",
	"**/.composer/auth.json",
	"**/composer/auth.json",
	"**/.cargo/credentials",
	"**/.cargo/credentials.toml",
	"**/.gem/credentials",
	"**/.m2/settings.xml",
	"**/.gradle/gradle.properties",
	"**/.config/gh/hosts.yml",
	"**/pypoetry/auth.toml",
	"**/.config/{hub,git/credentials,glab-cli/config.yml}",
	"**/.config/helm/registry/config.json",
	"**/huggingface/{token,stored_tokens}",
	".mylogin.cnf",
	".htpasswd",
	/* Agents. */
	".claude.json",
	"**/.codex/auth.json",
	"**/.gemini/oauth_creds.json",
	"**/.local/share/opencode/auth.json",
	"**/.pi/agent/auth.json",
	"**/github-copilot/{apps,hosts}.json",
	/* Saved logins, and what was typed at a prompt. */
	".authinfo",
	".msmtprc",
	".esmtprc",
	".ftpconfig",
	".remote-sync.json",
	"sftp-config.json",
	"**/.vscode/sftp.json",
	"**/filezilla/{filezilla,sitemanager,recentservers}.xml",
	"**/.idea/webServers.xml",
	"dbeaver-data-sources.xml",
	"robomongo.json",
	"proftpdpasswd",
	".credentials",
	"key4.db",
	".{bash,zsh,mysql,psql}_history",
	NULL,
};

const char *const project_secret_names[] = {
	"{,.}secret{,s}.{yaml,yml,json,toml}",
	"{credentials,*.secrets}.{yaml,yml,toml}",
	"secrets.{ini,properties,tfvars}",
	"wp-config.php",
	NULL,
};

const char *const suspect_names[] = {
	/* Shells and builds. */
	".envrc",
	".{bashrc,bash_profile,zshrc,zshenv,zprofile,profile}",
	"{,.}mise{,.local}.toml",
	"*.tfvars{,.json}",
	"{gradle,local,keystore,key}.properties",
	"{local.settings,heroku,deployment-config,logins}.json",
	".sentryclirc",
	"{secret{,s}[-._]*,*[-._]secret{,s}}.{yaml,yml}",
	/* Package registries. */
	"auth.json",
	"pip.conf",
	".yarnrc",
	"{,.}bunfig.toml",
	".condarc",
	"**/.cargo/config{,.toml}",
	"**/.bundle/config",
	/* Agents. */
	"{,.}mcp.json",
	"claude_desktop_config.json",
	".aider.conf.yml",
	"opencode.json",
	"**/.{claude,gemini}/settings{,.local}.json",
	"**/.codex/config.toml",
	"**/.continue/config.{json,yaml}",
	NULL,
};

const char *const sample_names[] = {
	"*.example",   "*.sample",   "*.template", "*.dist", "*.pub",
	"example.env", "sample.env", "go.env",     NULL,
};

const char *const template_names[] = { "**/templates/**/*secret*.{yaml,yml}", NULL };

const char *const executed_names[] = {
	/* Shells and hook managers. */
	".envrc",
	".mise.toml",
	"mise.toml",
	".husky",
	".githooks",
	".pre-commit-config.yaml",
	"lefthook.yml",
	"lefthook-local.yml",
	"**/.hg/hgrc",
	/* Editors. */
	".vscode",
	"*.code-workspace",
	".idea",
	".zed",
	".devcontainer",
	".devcontainer.json",
	".exrc",
	".nvim.lua",
	".nvimrc",
	".dir-locals.el",
	/* Agents. */
	".claude",
	".mcp.json",
	".cursor",
	".codex",
	".gemini",
	".windsurf",
	".continue",
	".opencode",
	"opencode.json",
	".aider.conf.yml",
	"cordon.yaml",
	NULL,
};

const char *const executed_in_home[] = {
	/* Shells and sessions. */
	".bashrc",
	".bashrc.d",
	".bash_profile",
	".bash_login",
	".bash_logout",
	".bash_aliases",
	".profile",
	".zshrc",
	".zshenv",
	".zprofile",
	".zlogin",
	".oh-my-zsh",
	".config/fish",
	".config/direnv",
	".config/mise",
	".local/share/direnv",
	".local/share/bash-completion",
	".tmux",
	".tmux.conf",
	".config/tmux",
	".xinitrc",
	".xprofile",
	".config/autostart",
	".config/environment.d",
	".config/systemd",
	".local/share/systemd",
	".local/share/applications",
	/* git, editors and agents. */
	".gitconfig",
	".config/git",
	".config/gh/config.yml",
	".local/share/gh",
	".vimrc",
	".vim",
	".config/nvim",
	".local/share/nvim",
	".emacs",
	".emacs.d",
	".config/emacs",
	".config/Code",
	".vscode",
	".vscode-server",
	".config/zed",
	".claude",
	".claude.json",
	".codex",
	".gemini",
	".cursor",
	".config/opencode",
	".config/cordon",
	/* Installed programs, and the settings that make build tools run others. */
	"bin",
	".local/bin",
	".local/lib",
	".local/share/pipx",
	".local/share/uv",
	".local/share/mise",
	".cargo/bin",
	".cargo/env",
	".cargo/config",
	".cargo/config.toml",
	".rustup",
	"go/bin",
	".config/go/env",
	".nvm",
	".volta",
	".bun/bin",
	".deno/bin",
	".npmrc",
	".pyenv",
	".rbenv",
	".asdf",
	".sdkman",
	".config/pip",
	".ipython",
	".gradle/init.d",
	".gradle/init.gradle",
	".gradle/init.gradle.kts",
	".gdbinit",
	NULL,
};

static bool strip_suffix(char *name, size_t len, const char *suffix)
{
	size_t own = strlen(suffix);
	if (len <= own || strcasecmp(name + len - own, suffix) != 0)
		return false;
	name[len - own] = '\0';
	return true;
}

/* "a copy.yaml", "a - Copy (2).yaml", "a (1).yaml" */
static bool strip_duplicate_mark(char *name)
{
	static const char *const marks[] = { " - copy", " copy", " (" };
	array_each(mark, marks) {
		char *start = strcasestr(name, *mark);
		if (!start || start == name)
			continue;
		const char *end = strchrnul(start, '.');
		memmove(start, end, strlen(end) + 1);
		return true;
	}
	return false;
}

bool name_strip_copy_mark(char *name)
{
	static const char *const endings[] = { "bak", "bk",  "backup", "orig", "old",     "save",
					       "tmp", "rej", "copy",   "un",   "kate-swp" };
	size_t len = strlen(name);
	char *dot = strrchr(name, '.');
	if (strip_suffix(name, len, "~") || strip_suffix(name, len, "___jb_tmp___") ||
	    strip_suffix(name, len, "___jb_old___"))
		return true;
	if (len > 2 && name[0] == '#' && name[len - 1] == '#') {
		name[len - 1] = '\0';
		memmove(name, name + 1, len - 1);
		return true;
	}
	if (strchr(name, ' ') && strip_duplicate_mark(name))
		return true;
	if (!dot || dot == name)
		return false;
	/* Vim counts down from .swp, and Emacs and nano number their copies. */
	bool is_mark =
		text_only(dot + 1, DIGITS "~-") || (strlen(dot) == 4 && text_starts(dot, ".sw"));
	array_each(ending, endings)
		is_mark = is_mark ||
			  ((dot[1] | ' ') == **ending && strcasecmp(dot + 1, *ending) == 0);
	if (is_mark)
		*dot = '\0';
	return is_mark;
}
