/* The folders further up are not checked. Checkouts on build servers are often open to all, and whoever swaps a folder
 * for their own is found out as its owner. */
#include "trust.h"

#include <errno.h>
#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { ROOT = 0, ENTRY_BYTES = 1 << 14 };

/* Their members can become root, or as with Debian's staff, write to the programs that root runs. */
static const char *const administrators[] = {"admin", "staff", "sudo", "wheel"};

/* Where each user has a group of their own name, the umask is often 002. */
static bool is_private_group(const struct group *group, uid_t owner) {
    char room[ENTRY_BYTES];
    struct passwd entry, *user = NULL;
    getpwuid_r(owner, &entry, room, sizeof room, &user);
    bool is_private = user && user->pw_gid == group->gr_gid && strcmp(user->pw_name, group->gr_name) == 0;
    for (char **member = group->gr_mem; is_private && *member; member++)
        is_private = strcmp(*member, user->pw_name) == 0;
    return is_private;
}

static bool is_trusted_group(const char *path, const struct stat *status) {
    /* With an access control list, the group's bits stand for every user that it names. */
    if (getxattr(path, "system.posix_acl_access", NULL, 0) > 0) return false;
    if (status->st_gid == ROOT) return true;
    char room[ENTRY_BYTES];
    struct group entry, *group = NULL;
    int error = getgrgid_r(status->st_gid, &entry, room, sizeof room, &group);
    if (!group) return error != ERANGE && status->st_gid == getegid(); /* A container's user has only numbers. */
    for (int64_t i = 0; i < KW_COUNT(administrators); i++) {
        if (strcmp(group->gr_name, administrators[i]) == 0) return true;
    }
    return is_private_group(group, status->st_uid);
}

bool check_trusted(kw_scope *s, const char *path, const struct stat *peer) {
    static const struct stat closed = {.st_uid = ROOT};
    peer = peer ?: &closed;
    struct stat status;
    if (stat(path, &status) != 0) {
        kw_fail(s, KW_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
        return false;
    }
    if (peer->st_mode & S_IWOTH) return kw_ok(s);
    bool is_peers_group = peer->st_mode & S_IWGRP && peer->st_gid == status.st_gid;
    if (status.st_uid != geteuid() && status.st_uid != ROOT && status.st_uid != peer->st_uid) {
        kw_fail(s, KW_IO_ERROR,
                "other users can write to %s, as it belongs to user %u; use a copy of your own, or chown it to you or "
                "to root",
                path, status.st_uid);
    } else if (status.st_mode & S_IWOTH ||
               (status.st_mode & S_IWGRP && !is_peers_group && !is_trusted_group(path, &status))) {
        kw_fail(s, KW_IO_ERROR, "other users can write to %s, whose mode is %o; use a private copy, or `chmod go-w` it",
                path, status.st_mode & ALLPERMS);
    }
    return kw_ok(s);
}

static bool check_trusted_folder_of(kw_scope *s, const char *path, const struct stat *peer) {
    char *copy = (char *)kw_format(s, "%s", path);
    return kw_ok(s) && check_trusted(s, dirname(copy), peer);
}

bool check_trusted_file(kw_scope *s, const char *path, const struct stat *peer) {
    char target[PATH_MAX];
    bool is_link = readlink(path, target, sizeof target) >= 0;
    if (is_link && realpath(path, target)) check_trusted_folder_of(s, target, peer);
    return check_trusted_folder_of(s, path, peer) && check_trusted(s, path, peer);
}
