BxJCI
ΎιώDΏg¶ΏνS„>