BjoinedJ0╜т╡?Hс9?CI
╛щ■D┐g╢┐эSД>▌■W?CХ?bЯI?КX?╙╨Ъ=За╢┐